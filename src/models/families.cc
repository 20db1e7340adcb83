#include "models/families.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace moraine::families {
namespace {

constexpr Traits kMultimodal{.is_multimodal = true};
constexpr Traits kGemma{.is_multimodal = true, .checks_own_activation = true};

constexpr std::array kFamilies = {
    Family{"Qwen3", "Qwen3", "qwen3", qwen3},
    Family{"Qwen3-MoE", "Qwen3Moe", "qwen3_moe", qwen3_moe},
    Family{"Qwen2", "Qwen2", "qwen2", qwen2},
    Family{"Llama", "Llama", "llama", llama},
    Family{"Mixtral", "Mixtral", "mixtral", mixtral},
    Family{"Granite-MoE", "GraniteMoe", "granitemoe", granite_moe},
    Family{"DeepSeek-V3", "DeepseekV3", "deepseek_v3", deepseek_v3},
    Family{"Kimi-K2", "DeepseekV3", "kimi_k2", deepseek_v3},
    Family{"DeepSeek-V2", "DeepseekV2", "deepseek_v2", deepseek_v2},
    Family{"GLM-4.5", "Glm4Moe", "glm4_moe", glm4_moe},
    Family{"Qwen3-VL", "Qwen3VL", "qwen3_vl", qwen3_vl, kMultimodal},
    Family{"Qwen3-VL-MoE", "Qwen3VLMoe", "qwen3_vl_moe", qwen3_vl_moe, kMultimodal},
    Family{"Qwen3.5", "Qwen3_5", "qwen3_5", qwen3_5, kMultimodal},
    Family{"Qwen3.5-MoE", "Qwen3_5Moe", "qwen3_5_moe", qwen3_5_moe, kMultimodal},
    Family{"Qwen3-Next", "Qwen3Next", "qwen3_next", qwen3_next},
    Family{"Qwen4", "Qwen4", "qwen4", qwen4, kMultimodal},
    Family{"Qwen4-MoE", "Qwen4Moe", "qwen4_moe", qwen4_moe, kMultimodal},
    Family{"Qwen4-Exp", "Qwen4Exp", "qwen4_exp", qwen4_moe, kMultimodal},
    Family{"gpt-oss", "GptOss", "gpt_oss", gpt_oss},
    Family{"Gemma 4", "Gemma4", "gemma4", gemma4, kGemma},
    Family{"Gemma 4", "Gemma4Unified", "gemma4_unified", gemma4_unified, kGemma},
    Family{"MiniMax-M2", "MiniMaxM2", "minimax_m2", minimax_m2},
    Family{"DeepSeek-V3.2", "DeepseekV32", "deepseek_v32", deepseek_v32},
    Family{"DeepSeek-V3.2", "DeepseekV32", "deepseek_v3", deepseek_v32},
    Family{"DeepSeek-V3.2", "DeepseekV3", "deepseek_v32", deepseek_v32},
    Family{"GLM-5", "GlmMoeDsa", "glm_moe_dsa", glm_moe_dsa},
    Family{"DeepSeek-V4", "DeepseekV4", "deepseek_v4", deepseek_v4},
    Family{"GLM-5.3-Flash", "Glm5Next", "glm5_next", glm5_next, kMultimodal},
    Family{"Kimi-K2.5", "KimiK25", "kimi_k25", kimi_k25, kMultimodal},
    Family{"Kimi-K2.5", "Kimi_K25", "kimi_k25", kimi_k25, kMultimodal},
};

// People cut the language model out of a multimodal checkpoint, and rename one key or both or neither.
bool has_architecture(const Family& family, const std::string& given) {
  const auto is = [&](std::string_view task) {
    return given == fmt::format("{}{}", family.architecture, task);
  };
  return is("ForCausalLM") || (family.traits.is_multimodal && is("ForConditionalGeneration"));
}

bool has_model_type(const Family& family, const std::string& given) {
  return given == family.model_type ||
         (family.traits.is_multimodal && given == fmt::format("{}_text", family.model_type));
}

}  // namespace

const Family& family_of(const Config& config, bool scores) {
  const auto architectures = config.get("architectures", std::vector<std::string>());
  const auto model_type = config.find<std::string>("model_type");
  if (architectures.empty() && !model_type) {
    config.reject("architectures", "is missing, and so is \"model_type\"");
  }
  const auto fits_architecture = [&](const Family& family) {
    return architectures.empty() || has_architecture(family, architectures[0]) ||
           (scores && architectures[0] == fmt::format("{}ForSequenceClassification", family.architecture));
  };
  const auto fits_model_type = [&](const Family& family) {
    return !model_type || has_model_type(family, *model_type);
  };
  for (const Family& family : kFamilies) {
    if (fits_architecture(family) && fits_model_type(family)) return family;
  }
  if (const auto* named = std::ranges::find_if(kFamilies, fits_architecture);
      !architectures.empty() && named != kFamilies.end()) {
    config.reject("model_type", fmt::format(R"(is "{}", but that of the architecture {} is "{}")",
                                            *model_type, architectures[0], named->model_type));
  }
  throw Error(
      "moraine cannot run the architecture {} (model_type {}); docs/reference/models.md lists the families "
      "that it "
      "runs",
      architectures.empty() ? "(none)" : architectures[0], model_type.value_or("(none)"));
}

}  // namespace moraine::families

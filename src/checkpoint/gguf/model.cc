#include "checkpoint/gguf/model.h"

#include <algorithm>
#include <array>
#include <limits>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/gguf/decoder.h"
#include "checkpoint/gguf/mmproj.h"
#include "checkpoint/gguf/parts.h"

namespace moraine::gguf {
namespace {

struct Architecture {
  std::string_view name;  // llama.cpp's
  void (*translate)(Translation&);
  bool takes_mmproj = false;
};

constexpr auto kArchitectures = std::to_array<Architecture>({
    {"llama", llama},
    {"granitemoe", granite_moe},
    {"qwen2", qwen2},
    {"qwen3", qwen3},
    {"qwen3moe", qwen3_moe},
    {"qwen3vl", qwen3_vl, true},
    {"qwen3vlmoe", qwen3_vl_moe, true},
    {"qwen3next", qwen3_next},
    {"qwen35", qwen3_5, true},
    {"qwen35moe", qwen3_5_moe, true},
    {"qwen4exp", qwen4_exp, true},
    {"gpt-oss", gpt_oss},
    {"gemma4", gemma4},
    {"minimax-m2", minimax_m2},
    {"deepseek2", deepseek2},
    {"deepseek32", deepseek_v32},
    {"deepseek4", deepseek_v4},
    {"glm4moe", glm4_moe},
    {"glm-dsa", glm_dsa},
    {"glm5-next", glm5_next},
});

const Architecture& architecture_of(const GgufFile& file) {
  const std::string path = file.path();
  const auto name = file.get<std::string_view>("general.architecture", "");
  const auto type = file.get<std::string_view>("general.type", "model");
  if (type == "mmproj" || name == "clip") {
    throw Error("{} is an encoder alone; give the language model's file, and this one with --mmproj", path);
  }
  if (type != "model") throw Error(R"({} is of the type "{:.40}"; give a model's file)", path, type);
  if (name.empty()) file.reject("general.architecture", "is missing");
  const auto* found = std::ranges::find(kArchitectures, name, &Architecture::name);
  if (found == kArchitectures.end()) {
    throw Error(
        "moraine cannot run the GGUF architecture {:.40} of {}; docs/reference/gguf.md lists those that it "
        "runs",
        name, path);
  }
  // Such weights are stored in a rotated basis.
  Metadata(file, "prism.").refuse_unheeded_keys();
  return *found;
}

void add_placeholder_tokens(const GgufFile& file, Json& config) {
  const auto tokens = file.get<std::vector<std::string_view>>("tokenizer.ggml.tokens", {});
  for (const auto& [key, text] :
       NamePairs{{"image_token_id", "<|image_pad|>"}, {"video_token_id", "<|video_pad|>"}}) {
    const auto found = std::ranges::find(tokens, text);
    if (found != tokens.end()) config[std::string(key)] = found - tokens.begin();
  }
}

// The tokenizer knows of more, by their text.
std::vector<int64_t> stop_tokens(const GgufFile& file) {
  std::vector<int64_t> tokens;
  for (const char* kind : {"eos", "eot", "eom"}) {
    const auto token = file.get<int64_t>(fmt::format("tokenizer.ggml.{}_token_id", kind), -1);
    if (token >= 0 && token <= std::numeric_limits<Token>::max()) tokens.push_back(token);
  }
  return tokens;
}

Config generation_config(const GgufFile& file) {
  Metadata sampling(file, "general.sampling.");
  Json settings = {{"eos_token_id", stop_tokens(file)}};
  for (const auto& [ours, theirs] : NamePairs{{"temperature", "temp"},
                                              {"top_k", "top_k"},
                                              {"top_p", "top_p"},
                                              {"min_p", "min_p"},
                                              {"repetition_penalty", "penalty_repeat"}}) {
    if (sampling.has(theirs)) settings[std::string(ours)] = sampling.number(theirs);
  }
  for (const char* key : {"mirostat", "xtc_probability"}) {
    if (sampling.number(key, 0) == 0) continue;
    log_warning("{} suggests general.sampling.{}, a sampler that moraine lacks", file.path().string(), key);
  }
  return Config::parse(to_text(settings), fmt::format("the sampling defaults of {}", file.path().string()));
}

}  // namespace

Checkpoint open_checkpoint(const std::filesystem::path& any_part,
                           const std::optional<std::filesystem::path>& mmproj) {
  const std::vector<GgufFile> parts = open_parts(any_part);
  const GgufFile& first = parts[0];
  const Architecture& architecture = architecture_of(first);
  Translation translation(parts, fmt::format("{}.", architecture.name));
  architecture.translate(translation);

  Json config = translation.config;
  auto model = std::make_shared<Model>();
  for (const GgufFile& part : parts) model->parts.push_back(part.path());
  for (const GgufFile& part : parts) model->files.push_back(part.file());
  model->takes_mmproj = architecture.takes_mmproj;
  std::move(translation).finish(*model);

  if (architecture.takes_mmproj) {
    const std::filesystem::path encoder = mmproj ? *mmproj : find_mmproj(first, config);
    if (!encoder.empty()) add_mmproj(encoder, first, config, *model);
    add_placeholder_tokens(first, config);
  } else if (mmproj && !mmproj->empty()) {
    throw Error("moraine reads no images with the architecture {}; leave out --mmproj", architecture.name);
  }
  return {.folder = first.path(),
          .config = Config::parse(to_text(config), fmt::format("the config of {}", first.path().string())),
          .generation = read_generation_defaults(generation_config(first)),
          .gguf = std::move(model)};
}

}  // namespace moraine::gguf

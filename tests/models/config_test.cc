#include <gtest/gtest.h>

#include "base/json.h"
#include "engine/deployment.h"
#include "support/errors.h"
#include "support/generate.h"
#include "support/paths.h"

namespace moraine::testing {
namespace {

// A fixture with its config.json patched; a null removes a key.
class Patched {
 public:
  Patched(const std::string& name, const char* patch) {
    dir_.copy_fixture("models/" + name);
    Json config = read_json(dir_.path() / "config.json");
    config.merge_patch(parse_json(patch, "the patch"));
    dir_.write("config.json", to_text(config));
  }

  std::vector<PositionLogprobs> scores() const {
    Engine engine(open_checkpoint(dir_.path()), {});
    return generate(engine, {.prompt = {5, 9, 2, 77, 30, 8}, .max_tokens = 0, .prompt_logprobs = 0})
        .prompt_logprobs;
  }

  Model model() const { return open_model(open_checkpoint(dir_.path()), {}); }

 private:
  TempDir dir_;
};

auto loading(const char* name, const char* patch) {
  return [=] { Patched(name, patch).scores(); };
}

TEST(ModelConfig, RefusesHeadsPastTheLimits) {
  EXPECT_THAT(loading("llama", R"({"num_attention_heads": 2097152})"),
              fails_with("num_attention_heads", "1 to 1024"));
  EXPECT_THAT(loading("llama", R"({"head_dim": 4098})"), fails_with("head_dim", "1 to 4096"));
}

TEST(ModelConfig, FindsTheRopeBaseInEitherPlace) {
  const auto outside = Patched("llama", R"({"rope_scaling": null, "rope_theta": 500000})").scores();
  const auto inside =
      Patched("llama",
              R"({"rope_scaling": null, "rope_theta": null, "rope_parameters": {"rope_theta": 500000}})")
          .scores();
  EXPECT_TRUE(outside == inside);
  EXPECT_FALSE(outside == Patched("llama", R"({"rope_scaling": null, "rope_theta": 10000})").scores());
}

TEST(ModelConfig, NamesWhatItCannotRun) {
  EXPECT_THAT(loading("llama", R"({"architectures": ["GlacierForCausalLM"]})"),
              fails_with("GlacierForCausalLM", "LlamaForCausalLM"));
  EXPECT_THAT(loading("llama", R"({"model_type": "glacier"})"), fails_with("glacier"));
  EXPECT_THAT(loading("llama", R"({"rope_scaling": {"rope_type": "longrope"}})"),
              fails_with("config.json", "longrope"));
  EXPECT_THAT(loading("llama", R"({"hidden_act": "gelu"})"), fails_with("hidden_act", "gelu"));
  EXPECT_THAT(loading("llama", R"({"partial_rotary_factor": 0.5})"), fails_with("partial_rotary_factor"));
  EXPECT_THAT(loading("llama", R"({"num_key_value_heads": 11})"), fails_with("num_key_value_heads", "11"));
  EXPECT_THAT(loading("llama", R"({"hidden_size": null})"), fails_with("hidden_size", "missing"));
  EXPECT_THAT(loading("mixtral", R"({"num_experts_per_tok": 99})"), fails_with("num_experts_per_tok", "99"));
}

TEST(ModelConfig, NamesWhatItCannotRunOfDeepSeeksKind) {
  for (const auto& [key, value] : {std::pair("n_group", "5"),
                                   {"topk_group", "9"},
                                   {"scoring_func", R"("softmax")"},
                                   {"topk_method", R"("greedy")"},
                                   {"moe_layer_freq", "2"},
                                   {"n_shared_experts", "-1"},
                                   {"qk_rope_head_dim", "7"},
                                   {"num_attention_heads", "2000"}}) {
    const std::string patch = fmt::format(R"({{"{}": {}}})", key, value);
    EXPECT_THAT(loading("deepseek-v3", patch.c_str()), fails_with(key, value));
  }
  EXPECT_THAT(loading("deepseek-v3", R"({"n_shared_experts": 0})"), fails_with("shared_experts.up_proj"));
  EXPECT_THAT(loading("deepseek-v3", R"({"model_type": "deepseek_v32", "index_topk": 2048})"),
              fails_with("DeepSeek-V3.2", "sparse attention"));
  EXPECT_THAT(loading("glm4-moe", R"({"rope_parameters": {"partial_rotary_factor": 1.5}})"),
              fails_with("partial_rotary_factor", "1.5"));
}

TEST(ModelConfig, ListsEveryTensorThatDisagreesWithIt) {
  EXPECT_THAT(loading("qwen3", R"({"intermediate_size": 8})"),
              fails_with("model.layers.0.mlp.gate_proj.weight", "model.layers.1.mlp.down_proj.weight"));
  EXPECT_THAT(loading("qwen3", R"({"tie_word_embeddings": false})"), fails_with("lm_head.weight"));
  EXPECT_THAT(loading("qwen3", R"({"num_hidden_layers": 1})"), fails_with("model.layers.1."));
  EXPECT_THAT(loading("llama", R"({"mlp_bias": false})"), fails_with("up_proj.bias"));
}

TEST(ModelConfig, AStoredHeadThatDiffersWinsOverTying) {
  EXPECT_TRUE(Patched("mixtral", R"({"tie_word_embeddings": true})").scores() ==
              Patched("mixtral", "{}").scores());
}

TEST(ModelConfig, RopeScalingLengthensTheModel) {
  const char* patch = R"({"max_position_embeddings": 1000,
                          "rope_scaling": {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 800}})";
  EXPECT_EQ(Patched("qwen3", patch).model().max_positions, 3200);
}

TEST(ModelConfig, PublishedConfigsHaveTheirPublishedSizes) {
  const std::filesystem::path configs = shared("samples/configs");
  if (!exists(configs)) GTEST_SKIP() << "../shared is absent";
  for (const auto& [name, billions] : {std::pair("Qwen3-0.6B", 0.6),
                                       {"Qwen3-32B", 32.8},
                                       {"Qwen3-30B-A3B", 30.5},
                                       {"Mixtral-8x7B-v0.1", 46.7},
                                       {"Meta-Llama-3.1-8B", 8.0},
                                       {"DeepSeek-V2-Lite", 15.7},
                                       {"granite-3.1-1b-a400m-instruct", 1.3}}) {
    const Checkpoint checkpoint{.config = Config::read(configs / (std::string(name) + ".json"))};
    EXPECT_NEAR(weight_bytes(open_model(checkpoint, {.dummy_weights = true}).graph) / 2e9, billions, 0.05)
        << name;
  }
  const Model deepseek =
      open_model({.config = Config::read(configs / "DeepSeek-V3.json")}, {.dummy_weights = true});
  EXPECT_NEAR(deepseek.num_parameters / 1e9, 671, 0.05);
  EXPECT_EQ(cache_bytes_per_token(deepseek.graph, Element::bf16), 61 * (512 + 64) * 2);
}

}  // namespace
}  // namespace moraine::testing

#include <gtest/gtest.h>

#include "engine/memory/model_sizes.h"
#include "engine/open_model.h"
#include "models/altered.h"
#include "support/errors.h"

namespace moraine::testing {
namespace {

auto loading(const char* name, const char* patch) {
  return [=] { Altered(name, patch).scores(); };
}

TEST(ModelConfig, RefusesHeadsPastTheLimits) {
  EXPECT_THAT(loading("llama", R"({"num_attention_heads": 2097152})"),
              fails_with("num_attention_heads", "1 to 1024"));
  EXPECT_THAT(loading("llama", R"({"head_dim": 4098})"), fails_with("head_dim", "1 to 4096"));
}

TEST(ModelConfig, FindsTheRopeBaseInEitherPlace) {
  const auto outside = Altered("llama", R"({"rope_scaling": null, "rope_theta": 500000})").scores();
  const auto inside =
      Altered("llama",
              R"({"rope_scaling": null, "rope_theta": null, "rope_parameters": {"rope_theta": 500000}})")
          .scores();
  EXPECT_TRUE(outside == inside);
  EXPECT_FALSE(outside == Altered("llama", R"({"rope_scaling": null, "rope_theta": 10000})").scores());
}

TEST(ModelConfig, NamesWhatItCannotRun) {
  EXPECT_THAT(loading("llama", R"({"architectures": ["GlacierForCausalLM"]})"),
              fails_with("GlacierForCausalLM", "docs/reference/models.md"));
  EXPECT_THAT(loading("llama", R"({"model_type": "glacier"})"), fails_with("glacier"));
  EXPECT_THAT(loading("llama", R"({"rope_scaling": {"rope_type": "longrope"}})"),
              fails_with("config.json", "longrope"));
  EXPECT_THAT(loading("llama", R"({"hidden_act": "gelu"})"), fails_with("hidden_act", "gelu"));
  EXPECT_THAT(loading("llama", R"({"partial_rotary_factor": 0.5})"), fails_with("partial_rotary_factor"));
  EXPECT_THAT(loading("llama", R"({"num_key_value_heads": 11})"), fails_with("num_key_value_heads", "11"));
  EXPECT_THAT(loading("llama", R"({"hidden_size": null})"), fails_with("hidden_size", "missing"));
  EXPECT_THAT(loading("mixtral", R"({"num_experts_per_tok": 99})"), fails_with("num_experts_per_tok", "99"));
}

TEST(ModelConfig, NamesWhatItCannotRunOfTheSparseFamilies) {
  for (const auto& [name, key, value] : {std::tuple("deepseek-v32", "rope_interleave", "false"),
                                         {"deepseek-v32", "index_head_dim", "1"},
                                         {"glm-5", "indexer_types", R"(["shared", "full", "full", "full"])"},
                                         {"glm-5", "indexer_types", R"(["full"])"},
                                         {"deepseek-v4", "compress_ratios", "[0, 5]"},
                                         {"deepseek-v4", "o_groups", "1000"},
                                         {"deepseek-v4", "scoring_func", R"("softmax")"},
                                         {"deepseek-v4", "hc_eps", "-1"},
                                         {"gpt-oss", "swiglu_limit", "0"},
                                         {"gpt-oss", "layer_types", R"(["linear_attention"])"},
                                         {"minimax-m2", "rotary_dim", "500"},
                                         {"minimax-m2", "use_qk_norm", "false"},
                                         {"gemma4-text", "use_bidirectional_attention", R"("all")"},
                                         {"gemma4-text", "num_kv_shared_layers", "99"}}) {
    const std::string patch = fmt::format(R"({{"{}": {}}})", key, value);
    EXPECT_THAT(loading(name, patch.c_str()), fails_with(key)) << name;
  }
}

TEST(ModelConfig, PassesOverKeysThatTransformersDoesNotRead) {
  for (const auto& [name, patch] : {std::pair("deepseek-v4", R"({"n_shared_experts": 2})"),
                                    {"gemma4-text", R"({"hidden_act": "gelu_pytorch_tanh"})"}}) {
    EXPECT_TRUE(Altered(name, patch).scores() == Altered(name, "{}").scores()) << name;
  }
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
  EXPECT_THAT(loading("deepseek-v3", R"({"index_topk": 2048})"),
              fails_with("indexer.wq_b.weight is missing"));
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
  EXPECT_TRUE(Altered("mixtral", R"({"tie_word_embeddings": true})").scores() ==
              Altered("mixtral", "{}").scores());
}

TEST(ModelConfig, RopeScalingLengthensTheModel) {
  const char* patch = R"({"max_position_embeddings": 1000,
                          "rope_scaling": {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 800}})";
  EXPECT_EQ(Altered("qwen3", patch).model().max_positions, 3200);
}

op::RopeAngles rope_of(const std::string& scaling, const std::string& name = "qwen3") {
  const Model model = Altered(name, fmt::format(R"({{"rope_scaling": {}}})", scaling)).model();
  const auto is_rope = [](const Node& node) { return std::holds_alternative<op::RopeAngles>(node.op); };
  return std::get<op::RopeAngles>(std::ranges::find_if(model.graph.nodes, is_rope)->op);
}

op::RopeAngles yarn_with(const std::string& keys) {
  return rope_of(
      fmt::format(R"({{"type": "yarn", "factor": 4, "original_max_position_embeddings": 512{}}})", keys));
}

// DeepSeek-R1-0528-Qwen3-8B has the first, to undo YaRN's own 1 + ln(4) / 10.
TEST(RopeKeys, SetYarnsAmplitudeAsTheirMakersMeant) {
  const float usual = 1 + std::log(4.0F) / 10;
  EXPECT_NEAR(yarn_with(R"(, "attn_factor": 0.87825)").amplitude, 1, 1e-5);
  EXPECT_NEAR(yarn_with(R"(, "attn_factor": 0.87825, "attention_factor": 1)").amplitude, 1, 1e-5);
  EXPECT_FLOAT_EQ(yarn_with(R"(, "finetuned": true)").amplitude, usual);
  EXPECT_FLOAT_EQ(yarn_with(R"(, "attn_factor": 1.5, "apply_yarn_scaling": false)").amplitude, 1.5);
  EXPECT_FLOAT_EQ(yarn_with(R"(, "mscale": 0.5)").amplitude, 1 + std::log(4.0F) / 20);
  EXPECT_FLOAT_EQ(yarn_with(R"(, "mscale_all_dim": 1)").amplitude, 1);
}

TEST(RopeKeys, YarnWithoutExtrapolationIsLinear) {
  EXPECT_EQ(yarn_with(R"(, "extrapolation_factor": 0)").frequencies,
            rope_of(R"({"type": "linear", "factor": 4})").frequencies);
  EXPECT_NE(yarn_with("").frequencies, yarn_with(R"(, "extrapolation_factor": 0)").frequencies);
}

TEST(RopeKeys, NoneIsPassedOver) {
  EXPECT_THAT([] { yarn_with(R"(, "llama_4_scaling_beta": 0.1)"); },
              fails_with("rope_scaling.llama_4_scaling_beta"));
  EXPECT_THAT([] { yarn_with(R"(, "attn_factor": 0.5, "attention_factor": 1)"); },
              fails_with("attn_factor", "attention_factor"));
  EXPECT_THAT([] { yarn_with(R"(, "rope_type": "default")"); }, fails_with("disagrees"));
  EXPECT_THAT([] { rope_of(R"({"factor": 4})"); }, fails_with("rope_scaling.factor", "default"));
  EXPECT_THAT([] { rope_of(R"({"type": "linear", "factor": 2, "attn_factor": 2})"); },
              fails_with("attn_factor"));
  EXPECT_THAT([] { rope_of(R"({"type": "yarn", "factor": 4})", "vision/qwen3.5"); },
              fails_with("text_config"));
  EXPECT_THAT(
      loading("vision/qwen3.5", R"({"text_config": {"rope_parameters": {"mrope_interleaved": false}}})"),
      fails_with("mrope_interleaved"));
}

TEST(RopeKeys, ScalingThatIsAddedToAConfigKeepsItsOtherKeys) {
  const auto scores = [](const char* place) {
    return Altered(
               "vision/qwen3.5",
               fmt::format(R"({{"text_config": {{"{}": {{"rope_type": "linear", "factor": 2}}}}}})", place))
        .scores();
  };
  EXPECT_TRUE(scores("rope_scaling") == scores("rope_parameters"));
}

TEST(ModelConfig, DeepSeekV2RenormalisesIfAskedAndRefusesWhatIsAmbiguous) {
  const Model model =
      Altered("deepseek-v2", R"({"norm_topk_prob": true, "routed_scaling_factor": 1})").model();
  int num_routers = 0;
  for (const Node& node : model.graph.nodes) {
    if (const auto* route = std::get_if<op::Route>(&node.op)) num_routers += route->renormalize ? 1 : 0;
  }
  EXPECT_EQ(num_routers, 2);
  EXPECT_THAT(loading("deepseek-v2", R"({"norm_topk_prob": true})"),
              fails_with("norm_topk_prob", "routed_scaling_factor"));
}

void drop_encoder(Tensors& tensors) {
  std::erase_if(tensors, [](const auto& entry) { return entry.first.find("visual.") != std::string::npos; });
}

TEST(TextOnly, LoadsUnderEveryMixOfNames) {
  for (const auto& [name, stem, type] : {std::tuple("vision/qwen3.5", "Qwen3_5", "qwen3_5"),
                                         {"vision/qwen3-vl-moe", "Qwen3VLMoe", "qwen3_vl_moe"}}) {
    const auto expected = Altered(name).scores();
    for (int mix = 0; mix < 8; ++mix) {
      const Altered altered(name);
      altered.edit_tensors(drop_encoder);
      altered.edit("config.json", [&, stem = stem, type = type](Json& config) {
        if ((mix & 1) != 0) config = Json(config["text_config"]);
        config["architectures"] = {std::string(stem) +
                                   ((mix & 2) != 0 ? "ForCausalLM" : "ForConditionalGeneration")};
        config["model_type"] = std::string(type) + ((mix & 4) != 0 ? "_text" : "");
      });
      EXPECT_FALSE(altered.model().encoder.has_value());
      EXPECT_TRUE(altered.scores() == expected) << name << ", mix " << mix;
    }
  }
}

TEST(TextOnly, HalfAnEncoderIsDamage) {
  const Altered altered("vision/qwen3.5");
  altered.edit_tensors([](Tensors& tensors) { tensors.erase("model.visual.pos_embed.weight"); });
  EXPECT_THAT(altered.model().problems, ::testing::ElementsAre(says("pos_embed.weight is missing")));
}

TEST(ModelConfig, AStrayOrMissingPrefixIsOneProblem) {
  for (const auto& [name, before, after] :
       {std::tuple("qwen3", "", "_orig_mod."),
        {"mixtral", "", "base_model.model."},
        {"qwen3", "model.", ""},
        {"vision/qwen3.5", "model.language_model.", "language_model.model."}}) {
    const Altered altered(name);
    altered.edit_tensors([before = std::string(before), after = after](Tensors& tensors) {
      for (auto& [key, tensor] : tensors) {
        if (key.starts_with(before)) tensor.name = after + key.substr(before.size());
      }
    });
    EXPECT_THAT(altered.model().problems,
                ::testing::ElementsAre(says("prefix", after, "embed_tokens.weight stands for")));
  }
}

TEST(ModelConfig, FindsCompressedTensorsUnderItsEarlierNames) {
  const auto expected = Altered("quantized/compressed-tensors").scores();
  for (const char* place : {"/compression_config", "/compression_config/quantization_config"}) {
    for (const Json& method : {Json("compressed-tensors"), Json("sparseml"), Json()}) {
      const Altered altered("quantized/compressed-tensors");
      altered.edit("config.json", [&](Json& config) {
        Json settings = config["quantization_config"];
        settings["quant_method"] = method;
        config.erase("quantization_config");
        config[Json::json_pointer(place)] = settings;
      });
      EXPECT_TRUE(altered.scores() == expected) << place << " " << method;
    }
  }
}

TEST(ModelConfig, OnlyLayersWithScalesHaveAnInt8Cache) {
  const Altered altered("msmodelslim/w8a8-dynamic-partly-c8");
  const Model model = altered.model();
  EXPECT_TRUE(!model.graph.caches.at(0).int8 && model.graph.caches.at(1).int8);
  altered.edit_tensors(
      [](Tensors& tensors) { tensors.erase("model.layers.1.self_attn.k_proj.kv_cache_scale"); });
  EXPECT_THAT([&] { altered.scores(); }, fails_with("layers.1.self_attn.k_proj.kv_cache_scale is missing"));
}

TEST(ModelConfig, ACacheTypeThatIsAskedForWinsOverTheCheckpoints) {
  const Model model = Altered("quantized/modelslim-c8").model({.cache = {.kv_cache_dtype = "bfloat16"}});
  EXPECT_EQ(cache_bytes_per_token(model.graph, Element::bf16),
            2 * cache_bytes_per_token(Altered("quantized/modelslim-c8").model().graph, Element::bf16));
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
    EXPECT_NEAR(weight_bytes(open_model(checkpoint, {.model = {.dummy_weights = true}}).graph) / 2e9,
                billions, 0.05)
        << name;
  }
  const Model deepseek =
      open_model({.config = Config::read(configs / "DeepSeek-V3.json")}, {.model = {.dummy_weights = true}});
  EXPECT_NEAR(deepseek.num_parameters / 1e9, 671, 0.05);
  EXPECT_EQ(cache_bytes_per_token(deepseek.graph, Element::bf16), 61 * (512 + 64) * 2);
}

}  // namespace
}  // namespace moraine::testing

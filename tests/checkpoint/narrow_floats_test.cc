#include <fmt/core.h>
#include <gmock/gmock.h>

#include "checkpoint/checkpoint.h"
#include "checkpoint/schemes/layer_names.h"
#include "files.h"
#include "support/errors.h"
#include "support/paths.h"

// The ways in which FP8 and FP4 are stored, on tensors that are small enough to work out by hand.
namespace moraine::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::ElementsAreArray;
using ::testing::IsEmpty;

constexpr uint8_t kFp8One = 0x38;
constexpr const char* kMxfp4 = R"({"quantization_config": {"quant_method": "mxfp4"}})";
constexpr const char* kFp8 =
    R"({"quantization_config": {"quant_method": "fp8", "weight_block_size": [2, 2]}})";
const std::string stack = "mlp.experts.gate_up_proj";

class NarrowFloats : public ::testing::Test {
 protected:
  std::unique_ptr<Weights> open(const std::string& config, const RawTensors& tensors) const {
    folder.write("config.json", config);
    folder.write("model.safetensors", safetensors_bytes(tensors));
    return open_weights(open_checkpoint(folder.path()));
  }

  std::unique_ptr<Weights> made_up(const std::string& config) const {
    folder.write("config.json", config);
    return dummy_weights(open_checkpoint(folder.path()));
  }

  TempDir folder;
};

std::vector<float> all_weights(const Matrix& matrix) {
  return dequantize(matrix.read({0, matrix.outputs}), matrix.format, matrix.inputs);
}

// Two experts of one row, which has the codes 0 to 15 twice.
RawTensor every_code(DType dtype, TensorShape shape) {
  std::vector<uint8_t> bytes(32);
  for (int i = 0; i < 32; ++i) bytes[i] = 2 * i % 16 | (2 * i + 1) % 16 << 4;
  return raw_tensor(dtype, std::move(shape), bytes);
}

std::vector<float> every_value(float scale) {
  std::vector<float> values;
  for (const float sign : {1.0F, -1.0F, 1.0F, -1.0F}) {
    for (const float size : {0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F}) {
      values.push_back(sign * size * scale);
    }
  }
  return values;
}

TEST_F(NarrowFloats, Mxfp4KeepsItsValuesAndItsSize) {
  const auto weights =
      open(kMxfp4, {{stack + "_blocks", every_code(DType::u8, {2, 1, 1, 16})},
                    {stack + "_scales", raw_tensor<uint8_t>(DType::u8, {2, 1, 1}, {255, 125})}});
  const Matrix second = weights->stacked_matrix(stack, 1, 2, {1, 32});
  ASSERT_THAT(weights->problems(), IsEmpty());
  EXPECT_THAT(all_weights(second), ElementsAreArray(every_value(0.25)));
  EXPECT_EQ(matrix_bytes(second), 17);
  EXPECT_THAT([&] { all_weights(weights->stacked_matrix(stack, 0, 2, {1, 32})); },
              fails_with("_scales", "not finite"));
}

TEST_F(NarrowFloats, Mxfp4NeedsBlocksAndScalesThatFit) {
  const auto weights = open(kMxfp4, {{stack + "_blocks", every_code(DType::u8, {2, 1, 2, 8})}});
  weights->stacked_matrix(stack, 1, 2, {1, 32});
  EXPECT_THAT(weights->problems(),
              ::testing::UnorderedElementsAre(says("_blocks", "[2, 1, 1, 16]"), says("_scales is missing")));
}

TEST_F(NarrowFloats, Fp4ExpertsMayBeStackedAndHaveFloatScales) {
  const auto weights = open(kFp8, {{stack, every_code(DType::i8, {2, 1, 16})},
                                   {stack + "_scale_inv", raw_tensor<float>(DType::f32, {2, 1, 1}, {1, 3})}});
  EXPECT_THAT(all_weights(weights->stacked_matrix(stack, 1, 2, {1, 32})), ElementsAreArray(every_value(3)));
  EXPECT_THAT(weights->problems(), IsEmpty());
}

TEST_F(NarrowFloats, Fp4MayHaveItsOwnTypeInAFile) {
  folder.write("config.json", kFp8);
  folder.write("model.safetensors",
               safetensors_bytes(
                   R"({"a.experts.0.w1.weight": {"dtype": "F4", "shape": [2, 32], "data_offsets": [0, 32]},
                   "a.experts.0.w1.scale": {"dtype": "F8_E8M0", "shape": [2, 1], "data_offsets": [32, 34]}})",
                   every_code(DType::u8, {32}).bytes + "\x7f\x80"));
  const Matrix matrix = open_weights(open_checkpoint(folder.path()))->matrix("a.experts.0.w1", {2, 32});
  EXPECT_THAT(all_weights(slice_outputs(matrix, {1, 2})), ElementsAreArray(every_value(2)));
}

TEST_F(NarrowFloats, GatesAndUpProjectionsMayEachEndInAShortBlock) {
  const auto weights = open(kFp8, {{stack, raw_tensor(DType::fp8, {1, 6, 1}, std::vector(6, kFp8One))},
                                   {stack + "_scale_inv", counting({1, 4, 1})}});
  EXPECT_THAT(all_weights(weights->stacked_matrix(stack, 0, 1, {6, 1})), ElementsAre(0, 0, 1, 2, 2, 3));
  EXPECT_THAT(weights->problems(), IsEmpty());
}

TEST_F(NarrowFloats, BlocksRunThroughAStackThatHasNoScalesToSpare) {
  std::string config = kFp8;
  config.replace(config.find("[2, 2]"), 6, "[4, 4]");
  const auto weights = open(config, {{stack, raw_tensor(DType::fp8, {1, 6, 1}, std::vector(6, kFp8One))},
                                     {stack + "_scale_inv", counting({1, 2, 1})}});
  EXPECT_THAT(all_weights(weights->stacked_matrix(stack, 0, 1, {6, 1})), ElementsAre(0, 0, 0, 0, 1, 1));
}

TEST_F(NarrowFloats, TheShardsOfATableShareOneScale) {
  const RawTensor ones = raw_tensor(DType::fp8, {2, 3}, std::vector(6, kFp8One));
  const RawTensor scale = raw_tensor<float>(DType::f32, {1}, {0.75});
  for (const char* config : {kFp8, "{}"}) {
    const auto weights = open(config, {{"a.ngram_embedding.shard_0.weight", ones},
                                       {"a.ngram_embedding.shard_1.weight", ones},
                                       {"a.ngram_embedding.weight_scale", scale},
                                       {"b.ngram_embedding.weight", ones},
                                       {"b.ngram_embedding.weight_scale", scale}});
    for (const char* table :
         {"a.ngram_embedding.shard_0", "a.ngram_embedding.shard_1", "b.ngram_embedding"}) {
      EXPECT_THAT(all_weights(weights->matrix(table, {2, 3})), Each(0.75));
    }
    EXPECT_THAT(weights->problems(), IsEmpty());
  }
}

TEST_F(NarrowFloats, SettingsWithOtherMeaningsAreRefused) {
  for (const std::string key : {"fmt", "scale_fmt", "expert_dtype", "activation_scheme"}) {
    std::string config = kFp8;
    config.insert(config.find("\"quant_method"), fmt::format(R"("{}": "other", )", key));
    EXPECT_THAT(open(config, {})->problems(), ElementsAre(says(key, "other")));
  }
}

TEST_F(NarrowFloats, AConfigAloneGivesEachLayerItsFormat) {
  const auto v4 = made_up(R"({"expert_dtype": "fp4", "quantization_config": {"quant_method": "fp8",
      "scale_fmt": "ue8m0", "weight_block_size": [128, 128], "modules_to_convert": ["ngram_embedding"]}})");
  for (const auto& [layer, scheme] : {std::pair("layers.2.ffn.experts.3.w1", "MXFP4"),
                                      {"layers.2.ffn.shared_experts.w1", "FP8"},
                                      {"layers.2.attn.wkv", "FP8"},
                                      {"layers.2.attn.indexer.wq_b", "FP8"},
                                      {"layers.2.ple.ngram_embedding.shard_7", "FP8"},
                                      {"layers.2.attn.indexer.compressor.wkv", "BF16"},
                                      {"layers.2.attn.indexer.weights_proj", "BF16"},
                                      {"layers.2.ffn.gate", "BF16"},
                                      {"embed", "BF16"},
                                      {"head", "BF16"}}) {
    EXPECT_EQ(v4->matrix(layer, {4, 64}).scheme, scheme) << layer;
  }
  const auto oss = made_up(R"({"quantization_config": {"quant_method": "mxfp4",
      "modules_to_not_convert": ["model.layers.*.self_attn", "model.layers.1.*"]}})");
  const Matrix expert = oss->stacked_matrix("model.layers.10." + stack, 3, 4, {64, 64});
  EXPECT_EQ(matrix_bytes(expert), 64 * 34);
  double squares = 0;
  for (const float weight : all_weights(expert)) squares += weight * weight;
  EXPECT_NEAR(squares / (64 * 64), 0.02 * 0.02, 0.1 * 0.02 * 0.02);
  EXPECT_EQ(oss->stacked_matrix("model.layers.1." + stack, 3, 4, {64, 64}).scheme, "BF16");
}

TEST(ModuleList, MatchesWholePartsOfANameWithOrWithoutItsWrapper) {
  const schemes::ModuleList list({"gate", "model.layers.1.self_attn", "model.layers.*.mlp.router"});
  for (const char* layer : {"model.layers.0.mlp.gate", "model.language_model.layers.1.self_attn.q_proj",
                            "language_model.model.layers.1.self_attn.q_proj", "model.layers.35.mlp.router"}) {
    EXPECT_TRUE(list.contains(layer)) << layer;
  }
  for (const char* layer :
       {"model.layers.0.mlp.gate_proj", "model.layers.11.self_attn.q_proj", "model.layers.3.mlp.routers"}) {
    EXPECT_FALSE(list.contains(layer)) << layer;
  }
}

}  // namespace
}  // namespace moraine::testing

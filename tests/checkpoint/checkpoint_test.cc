#include "checkpoint/checkpoint.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <set>

#include "base/floats.h"
#include "checkpoint/safetensors.h"
#include "files.h"
#include "support/errors.h"
#include "support/paths.h"

namespace moraine::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr std::string_view kLfsPointer =
    "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n";

std::vector<float> weights_of(const Matrix& matrix, Range rows) {
  return dequantize(matrix.read(rows), matrix.format, matrix.inputs);
}

TEST(Config, ReadsEachType) {
  const Config config = Config::parse(
      R"({"b": true, "i": 4096.0, "d": 3, "one": 7, "names": ["x", "y"], "nothing": null, "in": {"i": 2}})",
      "c");
  EXPECT_TRUE(config.get<bool>("b"));
  EXPECT_EQ(config.size("i"), 4096);
  EXPECT_EQ(config.get<double>("d"), 3.0);
  EXPECT_THAT(config.get<std::vector<int>>("one"), ElementsAre(7));
  EXPECT_THAT(config.get<std::vector<std::string>>("names"), ElementsAre("x", "y"));
  EXPECT_EQ(config.get<Config>("in").size("i"), 2);
  EXPECT_EQ(config.get("nothing", 5), 5);
  EXPECT_FALSE(config.has("nothing"));
  EXPECT_TRUE(config.is_null("nothing"));
  EXPECT_FALSE(config.is_null("absent"));
}

TEST(Config, NamesTheKeyAndTheValueThatItRefuses) {
  const auto config =
      Config::parse(R"({"in": {"half": 1.5, "huge": 1e12, "zero": 0, "list": [1, "2"]}})", "c.json")
          .get<Config>("in");
  EXPECT_THAT([&] { config.size("absent"); }, fails_with(R"(c.json: "in.absent" is missing)"));
  EXPECT_THAT([&] { config.size("half"); }, fails_with("in.half", "integer", "1.5"));
  EXPECT_THAT([&] { config.size("huge"); }, fails_with("in.huge", "32-bit"));
  EXPECT_THAT([&] { config.size("zero"); }, fails_with("in.zero", "not 0"));
  EXPECT_THAT([&] { config.get<std::vector<int>>("list"); }, fails_with("in.list", "list of integers"));
  EXPECT_THAT([&] { config.get<Config>("zero"); }, fails_with("in.zero", "object"));
  EXPECT_THAT([] { Config::parse("[1]", "c.json"); }, fails_with("c.json", "object"));
}

TEST(Config, RefusesPythonsNanAndInfinityOnlyWhereTheyAreUsed) {
  const TempDir dir;
  const Config config =
      Config::read(dir.write("c", R"({"limit": [0, Infinity], "eps": NaN, "low": -Infinity})"));
  EXPECT_THAT([&] { config.get<double>("eps"); }, fails_with("eps", "finite", "NaN"));
  EXPECT_THAT([&] { config.get<double>("low"); }, fails_with("-Infinity"));
}

class Folder : public ::testing::Test {
 protected:
  Folder() { dir.write("config.json", "{}"); }

  Checkpoint open() const { return open_checkpoint(dir.path()); }

  std::unique_ptr<Weights> store(const RawTensors& tensors) const {
    dir.write("model.safetensors", safetensors_bytes(tensors));
    return open_weights(open());
  }

  void store_shards() const {
    dir.write("one.safetensors", safetensors_bytes({{"a.weight", counting({2, 3})}}));
    dir.write("two.safetensors", safetensors_bytes({{"b.weight", counting({2, 3})}, {"c", counting({2})}}));
    dir.write(
        "model.safetensors.index.json",
        R"({"weight_map": {"a.weight": "one.safetensors", "b.weight": "two.safetensors", "c": "two.safetensors"}})");
  }

  // Of a model that has what store_shards() writes.
  std::vector<std::string> problems() const {
    const auto weights = open_weights(open());
    weights->matrix("a", {2, 3});
    weights->matrix("b", {2, 3});
    weights->vector("c", 2);
    return weights->problems();
  }

  TempDir dir;
};

TEST_F(Folder, GivesGenerationDefaultsAndTheStopTokensOfBothConfigs) {
  dir.write("config.json", "\xEF\xBB\xBF{\"eos_token_id\": 2}\r\n");
  EXPECT_THAT(open().generation.eos_tokens, ElementsAre(2));
  dir.write("generation_config.json",
            R"({"eos_token_id": [9, 2], "temperature": 0.6, "top_k": 20, "top_p": null})");
  const GenerationDefaults defaults = open().generation;
  EXPECT_THAT(defaults.eos_tokens, ElementsAre(9, 2));
  EXPECT_EQ(defaults.temperature, 0.6);
  EXPECT_EQ(defaults.top_k, 20);
  EXPECT_EQ(defaults.top_p, std::nullopt);
}

TEST_F(Folder, SaysWhatIsWrongWithThePathOrTheConfig) {
  EXPECT_THAT([&] { open_checkpoint(dir.path() / "typo"); }, fails_with("there is no folder", "typo"));
  EXPECT_THAT([&] { open_checkpoint(dir.path() / "config.json"); }, fails_with("is a file"));
  dir.write("config.json", kLfsPointer);
  EXPECT_THAT([&] { open(); }, fails_with("config.json", "git lfs pull"));
  std::filesystem::remove(dir.path() / "config.json");
  EXPECT_THAT([&] { open(); }, fails_with("no config.json"));
  dir.write("model.gguf", "");
  EXPECT_THAT([&] { open(); }, fails_with("model.gguf", "truncated"));
}

TEST_F(Folder, ExplainsAbsentWeightsInOneLine) {
  EXPECT_FALSE(has_weight_files(open()));
  EXPECT_THAT(problems(), ElementsAre(says("no model.safetensors", "--load-format dummy")));
  dir.write("pytorch_model.bin", "");
  EXPECT_TRUE(has_weight_files(open()));
  EXPECT_THAT(problems(), ElementsAre(says("pytorch_model.bin", "save_pretrained")));
  dir.write("model-00001-of-00002.safetensors", "");
  EXPECT_THAT(problems(), ElementsAre(says("download model.safetensors.index.json")));
  dir.write("model.safetensors", kLfsPointer);
  EXPECT_THAT(problems(), ElementsAre(says("model.safetensors", "git lfs pull")));
}

TEST_F(Folder, ReadsEachFloatTypeAsStored) {
  const auto weights =
      store({{"f.weight", counting({3, 2})},
             {"f.bias", raw_tensor<Float16>(DType::f16, {3}, {Float16(7), Float16(8), Float16(9)})},
             {"b.weight", raw_tensor<uint16_t>(DType::bf16, {1, 2}, {0x3fc0, 0xc000})},
             {"h.weight", raw_tensor<uint16_t>(DType::f16, {1, 2}, {0x3e00, 0xc000})},
             {"stack", counting({3, 2, 2})}});
  const Matrix f32 = weights->matrix("f", {3, 2, true});
  EXPECT_THAT(weights_of(f32, {1, 3}), ElementsAre(2, 3, 4, 5));
  EXPECT_THAT(f32.read({1, 3}).bias, ElementsAre(8, 9));
  const Matrix bf16 = weights->matrix("b", {1, 2});
  EXPECT_EQ(bf16.scheme, "BF16");
  EXPECT_THAT(weights_of(bf16, {0, 1}), ElementsAre(1.5, -2));
  EXPECT_THAT(weights_of(weights->matrix("h", {1, 2}), {0, 1}), ElementsAre(1.5, -2));
  EXPECT_THAT(weights_of(weights->stacked_matrix("stack", 2, 3, {2, 2}), {1, 2}), ElementsAre(10, 11));
  EXPECT_THAT(weights->problems(), IsEmpty());
}

TEST_F(Folder, ListsEveryProblemAtOnce) {
  const auto weights = store({{"shape.weight", counting({3, 2})},
                              {"type.weight", raw_tensor<int8_t>(DType::i8, {1, 1}, {1})},
                              {"biased.weight", counting({1, 1})},
                              {"biased.bias", counting({1})},
                              {"layers.0.rotary_emb.inv_freq", counting({1})},
                              {"vision.weight", counting({1})}});
  const Matrix stand_in = weights->matrix("shape", {2, 3});
  weights->matrix("type", {1, 1});
  weights->matrix("biased", {1, 1});
  for (int index = 0; index < 2; ++index) weights->stacked_matrix("absent", index, 2, {1, 1});
  weights->skip("vision.");
  weights->report("the caller's");
  EXPECT_THAT(weights->problems(),
              ElementsAre(says("shape.weight", "[3, 2]", "[2, 3]"), says("type.weight", "I8", "BF16"),
                          says("absent is missing"), "the caller's", says("biased.bias", "no place")));
  EXPECT_EQ(stand_in.inputs, 3);
  EXPECT_THAT([&] { weights_of(stand_in, {0, 1}); }, fails_with("shape.weight"));
}

TEST_F(Folder, TakesOnlyTheShardsThatTheIndexNames) {
  store_shards();
  dir.write("consolidated.safetensors", safetensors_bytes({{"stray", counting({1})}}));
  EXPECT_THAT(problems(), IsEmpty());
  EXPECT_THAT(open_weights(open())->vector("c", 2).read(), ElementsAre(0, 1));
}

TEST_F(Folder, ReportsABrokenShardAndNotItsTensors) {
  store_shards();
  const auto shard = dir.path() / "two.safetensors";
  for (auto size = file_size(shard); size-- > 0;) {
    resize_file(shard, size);
    ASSERT_THAT(problems(), ElementsAre(says("two.safetensors", "truncated"))) << size;
  }
  std::filesystem::remove(shard);
  EXPECT_THAT(problems(), ElementsAre(says("two.safetensors", "missing")));
  EXPECT_TRUE(open_weights(open())->contains("b.weight"));
}

TEST_F(Folder, RefusesAnIndexThatLeavesTheFolder) {
  for (const std::string& shard :
       {std::string("../x"), std::string("a/../../x"), (dir.path() / "x").string()}) {
    dir.write("model.safetensors.index.json", R"({"weight_map": {"a.weight": ")" + shard + "\"}}");
    EXPECT_THAT(problems(), ElementsAre(says(shard, "outside the folder")));
  }
}

TEST_F(Folder, RefusesHeadersThatDoNotDescribeTheirData) {
  const auto reading = [&](const std::string& dtype, const std::string& shape, const std::string& offsets) {
    const std::string header = R"({"ok":{"dtype":"I8","shape":[2],"data_offsets":[0,2]},"t":{"dtype":")" +
                               dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}}";
    return [file = dir.write("t", safetensors_bytes(header, "12345678"))] { read_safetensors(file); };
  };
  EXPECT_NO_THROW(reading("F32", "[]", "[2,6]")());
  EXPECT_THAT(reading("F32", "[2]", "[2,6]"), fails_with("t is F32 [2] but takes 4 bytes"));
  EXPECT_THAT(reading("F32", "[1]", "[6,2]"), fails_with("takes -4 bytes"));
  EXPECT_THAT(reading("F32", "[1]", "[1,5]"), fails_with("t overlaps"));
  EXPECT_THAT(reading("F32", "[1]", "[6,10]"), fails_with("truncated"));
  EXPECT_THAT(reading("F32", "[1073741824,1073741824,4]", "[2,2]"), fails_with("takes 0 bytes"));
  EXPECT_THAT(reading("F32", "[-1]", "[2,6]"), fails_with("t lacks"));
  EXPECT_THAT(reading("F32", "[1]", "[2]"), fails_with("t lacks"));
  EXPECT_THAT(reading("F32", "[1]", "[2,18446744073709551615]"), fails_with("t lacks"));
  EXPECT_THAT(reading("F6_E2M3", "[8]", "[2,6]"), fails_with("unsupported dtype F6_E2M3"));
  EXPECT_THAT(reading("F32", "[", "[2,6]"), fails_with("not a JSON object"));
  EXPECT_THAT([&] { read_safetensors(dir.write("t", "<!DOCTYPE html>")); },
              fails_with("not a valid safetensors"));
}

TEST_F(Folder, OpensAHundredThousandTensors) {
  constexpr int kCount = 100'000;
  RawTensors tensors;
  std::string index = R"({"weight_map": {"last": "s.safetensors")";
  for (int i = 0; i < kCount; ++i) {
    const std::string name = "model.layers.0.mlp.experts." + std::to_string(i);
    tensors[name] = {DType::i8, {1}, "x"};
    index += ",\"" + name + R"(": "s.safetensors")";
  }
  tensors["last"] = counting({2});
  dir.write("s.safetensors", safetensors_bytes(tensors));
  dir.write("model.safetensors.index.json", index + "}}");
  const auto weights = open_weights(open());
  EXPECT_THAT(weights->vector("last", 2).read(), ElementsAre(0, 1));
  EXPECT_EQ(weights->problems().size(), kCount);
}

TEST_F(Folder, JoinsAndSlicesMatrices) {
  const auto weights = store({{"mlp.gate.weight", counting({2, 2})},
                              {"mlp.up.weight", counting({3, 2})},
                              {"mlp.up.bias", counting({3})}});
  const Matrix whole =
      concatenate({weights->matrix("mlp.gate", {2, 2}), weights->matrix("mlp.up", {3, 2, true})});
  EXPECT_EQ(whole.name, "mlp.{gate,up}");
  EXPECT_EQ(whole.scheme, "F32");
  EXPECT_EQ(matrix_bytes(whole), 5 * 2 * 4);
  EXPECT_THAT(weights_of(whole, {1, 4}), ElementsAre(2, 3, 0, 1, 2, 3));
  EXPECT_THAT(whole.read({1, 4}).bias, ElementsAre(0, 0, 1));
  EXPECT_THAT(weights_of(slice_outputs(whole, {3, 5}), {1, 2}), ElementsAre(4, 5));
  const auto join_unlike = [&] { concatenate({whole, weights->matrix("other", {1, 3})}); };
  EXPECT_THAT(join_unlike, fails_with("other"));
}

TEST(Matrix, CountsHalfAByteForAnInt4AndAScaleForEachGroup) {
  EXPECT_EQ(matrix_bytes({.outputs = 3, .inputs = 9, .format = {Element::int4, 4}}), 3 * (5 + 3 * 4));
}

double deviation_of(const Matrix& matrix) {
  const std::vector<float> values = weights_of(matrix, {0, matrix.outputs});
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / values.size());
}

TEST_F(Folder, DummyWeightsAreGaussianInEveryFormat) {
  for (const char* config :
       {"{}", R"({"dtype": "float32"})", R"({"torch_dtype": "float16"})", R"({"quantize": "w8a8_dynamic"})",
        R"({"quantize": "w8a16"})", R"({"quantize": "w4a8_dynamic"})",
        R"({"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}})"}) {
    dir.write("config.json", config);
    const auto weights = dummy_weights(open());
    EXPECT_NEAR(deviation_of(weights->matrix("up_proj", {200, 300})), 0.02, 0.001) << config;
    EXPECT_NEAR(deviation_of(weights->matrix("model.embed_tokens", {200, 300})), 1, 0.05) << config;
    EXPECT_THAT(weights->problems(), IsEmpty());
  }
}

TEST_F(Folder, DummyWeightsDependOnlyOnNameAndRow) {
  dir.write("config.json", R"({"tie_word_embeddings": true, "dtype": "float16"})");
  const auto weights = dummy_weights(open());
  const Matrix matrix = weights->matrix("model.embed_tokens", {2000, 21});
  EXPECT_EQ(matrix.format.element, Element::f16);
  EXPECT_NEAR(deviation_of(matrix), 0.02, 0.001);
  std::set<std::vector<std::byte>> rows;
  for (int row = 0; row < matrix.outputs; ++row) rows.insert(matrix.read({row, row + 1}).values);
  EXPECT_EQ(rows.size(), matrix.outputs);
  const std::vector<float> two = weights_of(dummy_weights(open())->matrix(matrix.name, {9, 21}), {4, 6});
  EXPECT_EQ(std::vector(two.begin() + 21, two.end()), weights_of(matrix, {5, 6}));
  EXPECT_NE(weights_of(weights->matrix("other", {9, 21}), {5, 6}), weights_of(matrix, {5, 6}));
  EXPECT_THAT(weights->vector("norm.weight", 3).read(), Each(1));
  EXPECT_THAT(weights->vector("norm.bias", 3).read(), Each(0));
  EXPECT_FALSE(weights->contains("norm.weight"));
}

}  // namespace
}  // namespace moraine::testing

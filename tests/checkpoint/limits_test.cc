#include <gtest/gtest.h>

#include "checkpoint/checkpoint.h"
#include "checkpoint/file_names.h"
#include "checkpoint/safetensors.h"
#include "files.h"
#include "support/errors.h"
#include "support/paths.h"

namespace moraine::testing {
namespace {

class HostileCheckpoint : public ::testing::Test {
 protected:
  std::unique_ptr<Weights> weights_for(std::string_view config) const {
    dir.write("config.json", config);
    return dummy_weights(open_checkpoint(dir.path()));
  }

  const TempDir dir;
};

TEST_F(HostileCheckpoint, AnEmptyTensorCannotHideSizesThatOverflow) {
  for (const char* shape :
       {"0, 2147483647, 2147483647, 2147483647", "2147483647, 2147483647, 2147483647, 0"}) {
    const std::string header =
        fmt::format(R"({{"a": {{"dtype": "F32", "shape": [{}], "data_offsets": [0, 0]}}}})", shape);
    EXPECT_THAT([&] { read_safetensors(dir.write("a.safetensors", safetensors_bytes(header, ""))); },
                fails_with("not a valid safetensors file"));
  }
}

TEST_F(HostileCheckpoint, AnIndexNamesEachFileInOneWay) {
  const auto index = read_index(dir.write("index", R"({"weight_map": {"a": "././one", "b": "one"}})"));
  EXPECT_EQ(index.at("a"), "one");
  EXPECT_THAT([&] { read_index(dir.write("index", R"({"weight_map": {"a": "one", "b": 2}})")); },
              fails_with("weight_map.b", "name of a file"));
}

TEST_F(HostileCheckpoint, SamplingDefaultsHaveTheBoundsOfARequest) {
  dir.write("config.json", "{}");
  for (const auto& [key, value] : {std::pair("temperature", "-1"),
                                   {"temperature", "1e300"},
                                   {"top_p", "-0.1"},
                                   {"min_p", "2"},
                                   {"repetition_penalty", "0"},
                                   {"max_new_tokens", "-1"}}) {
    dir.write("generation_config.json", fmt::format(R"({{"{}": {}}})", key, value));
    EXPECT_THAT([&] { open_checkpoint(dir.path()); }, fails_with("generation_config.json", key, "must be"));
  }
  dir.write("generation_config.json", R"({"top_p": 0})");
  EXPECT_EQ(open_checkpoint(dir.path()).generation.top_p, std::numeric_limits<float>::min());
}

TEST_F(HostileCheckpoint, MatricesHaveLimitsInSizeAndNumber) {
  const auto weights = weights_for("{}");
  EXPECT_THAT([&] { weights->matrix("a", {1 << 24, 1 << 24}); }, fails_with("16777216 x 16777216", "limit"));
  for (int i = 0; i < 1 << 18; ++i) weights->matrix(std::to_string(i), {1, 1});
  EXPECT_EQ(weights->matrix("0", {1, 1}).name, "0");  // as when another layout is tried
  EXPECT_THAT([&] { weights->matrix("b", {1, 1}); }, fails_with("more than 262144 matrices"));
}

TEST_F(HostileCheckpoint, APatternThatBacktracksIsAnErrorAndCannotRaiseItsLimit) {
  const auto weights = weights_for(R"json({"quantization_config": {"quant_method": "compressed-tensors",
      "config_groups": {}, "ignore": ["re:(*LIMIT_MATCH=4000000000)(.*)*\\d"]}})json");
  EXPECT_THAT([&] { weights->matrix("model.layers.mlp.down_proj", {1, 1}); },
              fails_with("more than 100000 steps"));
}

}  // namespace
}  // namespace moraine::testing

#include "engine/execution/checkpoint_sample.h"

#include <gtest/gtest.h>

#include <fstream>

#include "support/oracle.h"

namespace moraine::testing {
namespace {

TEST(CheckpointSample, TellsTwoDescriptionsOfTheSameWeightsApart) {
  const std::filesystem::path original = fixture("msmodelslim/w8a16");
  const TempDir copy;
  std::filesystem::copy(original, copy.path());
  const auto sample = [](const std::filesystem::path& folder) {
    return sample_checkpoint(open_checkpoint(folder), {});
  };
  EXPECT_EQ(sample(copy.path()), sample(original));
  std::ofstream(copy.path() / "quant_model_description.json", std::ios::app) << '\n';
  EXPECT_NE(sample(copy.path()), sample(original));
}

TEST(CheckpointSample, TellsTwoAdaptersOfTheSameNameApart) {
  const std::filesystem::path original = fixture("lora/deepseek-v3");
  const TempDir copy;
  std::filesystem::copy(original, copy.path());
  const Checkpoint base = open_checkpoint(fixture("models/deepseek-v3"));
  const auto sample = [&](const std::filesystem::path& folder) {
    return sample_checkpoint(base, {.lora_modules = {{"tuned", folder}}});
  };
  EXPECT_EQ(sample(copy.path()), sample(original));
  std::fstream(copy.path() / "adapter_model.safetensors").seekp(-4, std::ios::end) << "tune";
  EXPECT_NE(sample(copy.path()), sample(original));
}

}  // namespace
}  // namespace moraine::testing

#include <gtest/gtest.h>

#include <algorithm>

#include "targets.h"

namespace moraine::fuzz {
namespace {

class FuzzTarget : public ::testing::TestWithParam<const Target*> {};

// A seed that is refused leads the fuzzer nowhere. Only the templates have such, as mistakes to be reported.
TEST_P(FuzzTarget, HoldsForItsSeeds) {
  const Target& target = *GetParam();
  const Seeds seeds = target.seeds();
  Seeds refused;
  std::ranges::remove_copy_if(seeds, std::back_inserter(refused),
                              [&](const std::string& seed) { return accepts(target, seed); });
  EXPECT_LT(2 * refused.size(), seeds.size());
  if (&target == &jinja_target) return;
  for (const std::string& seed : refused) EXPECT_NO_THROW(target.run(seed)) << seed.substr(0, 300);
}

INSTANTIATE_TEST_SUITE_P(All, FuzzTarget, ::testing::ValuesIn(all_targets().begin(), all_targets().end()),
                         [](const auto& info) { return std::string(info.param->name); });

}  // namespace
}  // namespace moraine::fuzz

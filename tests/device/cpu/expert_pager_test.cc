#include "device/cpu/expert_pager.h"

#include <gmock/gmock.h>

#include <numeric>

#include "support/page_cache.h"
#include "support/paths.h"

namespace moraine::testing {
namespace {

using ::testing::ElementsAre;

class Paging : public ::testing::Test {
 protected:
  static constexpr int kNumExperts = 8;
  static constexpr int64_t kExpertBytes = 5 << 18;

  void SetUp() override {
    file = map_cold(folder.write("experts", std::string(kNumExperts * kExpertBytes, 'w')));
    if (!file) GTEST_SKIP() << "temporary files are in memory";
    file->expect({0, kNumExperts * kExpertBytes}, MappedFile::Reading::single_pages);
    for (int64_t i = 0; i < kNumExperts; ++i) experts.push_back({i * kExpertBytes, (i + 1) * kExpertBytes});
    pager.emplace(*file, std::map<Value, std::vector<ByteRange>>{{Value{}, experts}}, 2.0 / kNumExperts);
  }

  // Returns how many it fetched.
  int step(const std::vector<int>& chosen) {
    std::vector<int> starts(kNumExperts + 1);
    for (const int expert : chosen) starts[expert + 1] = 1;
    std::inclusive_scan(starts.begin(), starts.end(), starts.begin());
    pager->begin_step();
    const int num_missing = pager->choose(0, starts);
    for (int index = 0; index < num_missing; ++index) pager->fetch(index);
    return num_missing;
  }

  // Reads are asynchronous.
  bool arrives(int expert) const {
    for (int tries = 0; tries < 3000 && !file->is_resident(experts[expert]); ++tries) usleep(10'000);
    return file->is_resident(experts[expert]);
  }

  std::vector<int> hot_experts() const {
    std::vector<int> hot;
    for (int expert = 0; expert < kNumExperts; ++expert) {
      if (pager->is_hot(expert)) hot.push_back(expert);
    }
    return hot;
  }

  const TempDir folder;
  std::unique_ptr<MappedFile> file;
  std::vector<ByteRange> experts;
  std::optional<cpu::ExpertPager> pager;
};

TEST_F(Paging, FetchesTheChosenExpertsWholeAndNoOthers) {
  EXPECT_EQ(step({1, 4, 5}), 3);
  for (const int expert : {1, 4, 5}) EXPECT_TRUE(arrives(expert));
  for (const int expert : {0, 2, 3, 6, 7}) {
    EXPECT_FALSE(file->is_resident({experts[expert].begin, experts[expert].begin + 1}));
  }
  EXPECT_EQ(step({1, 4, 5, 6}), 1);
}

TEST_F(Paging, FetchesAgainWhatTheSystemHasDropped) {
  step({1, 2});
  ASSERT_TRUE(arrives(1) && arrives(2));
  file->drop_unmapped({0, kNumExperts * kExpertBytes});
  EXPECT_EQ(file->data()[experts[1].begin], std::byte{'w'});  // which is how a step finds out
  EXPECT_EQ(step({1, 2}), 2);
}

TEST_F(Paging, TheMostUsedExpertsOutlastALongPrompt) {
  for (int i = 0; i < 40; ++i) step({6, 7});
  for (int i = 0; i < 40; ++i) step({0, 1, 2, 3, 4, 5, 6, 7});
  EXPECT_THAT(hot_experts(), ElementsAre(6, 7));
  for (int i = 0; i < 200; ++i) step({2, 7});
  EXPECT_THAT(hot_experts(), ElementsAre(2, 7));
}

}  // namespace
}  // namespace moraine::testing

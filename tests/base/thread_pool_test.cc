#include "base/thread_pool.h"

#include <gtest/gtest.h>

#include "support/errors.h"

namespace moraine::testing {
namespace {

TEST(ThreadPool, VisitsEachIndexOnceJobAfterJob) {
  ThreadPool pool(4);
  for (int count = 0; count < 200; ++count) {
    std::vector<int> visits(count);
    pool.for_each(count, [&](int index, int /*thread*/) { ++visits[index]; });
    ASSERT_EQ(visits, std::vector<int>(count, 1));
  }
}

TEST(ThreadPool, HandsAnExceptionToTheCallerAndCarriesOn) {
  ThreadPool pool(3);
  const auto fail_at_40 = [](int index, int /*thread*/) {
    if (index == 40) throw Error("index {}", index);
  };
  EXPECT_THAT([&] { pool.for_each(100, fail_at_40); }, fails_with("index 40"));
  std::atomic<int> sum = 0;
  pool.for_each(10, [&](int index, int /*thread*/) { sum += index; });
  EXPECT_EQ(sum, 45);
}

}  // namespace
}  // namespace moraine::testing

#include "base/thread_pool.h"

#include <gtest/gtest.h>

#include <climits>

#include "base/machine_share.h"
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

TEST(ThreadPool, KeepsToTheLimitOfTheProcessWhileThatHolds) {
  ThreadPool pool(4);
  for (const int limit : {2, 1, 4}) {
    limit_threads(limit);
    std::atomic<int> who_came = 0;
    const int expected = (1 << limit) - 1;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    pool.run([&](int thread) {
      who_came |= 1 << thread;
      if (thread > 0) return;
      spin_until(
          [&] { return (who_came & expected) == expected || std::chrono::steady_clock::now() > deadline; });
      std::this_thread::sleep_for(std::chrono::milliseconds(20));  // for any that should not come
    });
    EXPECT_EQ(who_came, expected);
  }
  limit_threads(INT_MAX);
}

}  // namespace
}  // namespace moraine::testing

#include "base/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <exception>

#include "base/error.h"
#include "base/machine_share.h"
#include "base/numbers.h"

namespace moraine {

// Longer than the gap between two steps, so that a busy engine never pays for a wake-up.
constexpr std::chrono::microseconds kStayAwake(1000);

// Of a thread beyond thread_limit(). If it waited for the next job, every job would pay for waking it.
constexpr std::chrono::milliseconds kNap(5);

ThreadPool::ThreadPool(const ThreadPlacement& placement)
    : num_nodes_(std::max(static_cast<int>(placement.nodes.size()), 1)) {
  const auto& [num_threads, nodes] = placement;
  try {
    for (int thread = 1; thread < num_threads; ++thread) {
      workers_.emplace_back(&ThreadPool::work, this, thread);
      if (num_nodes_ > 1) keep_on(workers_.back().native_handle(), nodes[thread * num_nodes_ / num_threads]);
    }
  } catch (const std::exception& error) {
    stop();
    throw Error("cannot start {} threads: {}", num_threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  ++num_jobs_;
  num_jobs_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run_erased(ErasedJob call, const void* job) {
  call_ = call;
  job_ = job;
  gate_ |= kOpen;
  ++num_jobs_;
  num_jobs_.notify_all();
  call(job, 0);
  gate_ &= ~kOpen;
  spin_until([this] { return gate_ == 0; });
}

// Each node keeps its first thread, as some work is for that node alone.
static bool is_within_limit(int thread, int num_threads, int num_nodes) {
  const int limit = thread_limit();
  if (limit >= num_threads) return true;
  const int node = thread * num_nodes / num_threads;
  return thread - ceil_div(node * num_threads, num_nodes) < std::max(limit / num_nodes, 1);
}

void ThreadPool::work(int thread) {
  bool takes_part = true;
  for (uint32_t seen = 0; !stopping_;) {
    const auto bedtime = std::chrono::steady_clock::now() + kStayAwake;
    spin_until(
        [&] { return !takes_part || num_jobs_ != seen || std::chrono::steady_clock::now() > bedtime; });
    num_jobs_.wait(seen);
    seen = num_jobs_;
    takes_part = stopping_ || is_within_limit(thread, size(), num_nodes_);
    if (!takes_part) {
      std::this_thread::sleep_for(kNap);
      continue;
    }
    if ((gate_++ & kOpen) != 0) call_(job_, thread);
    --gate_;
  }
}

// The threads are in as many equal groups as there are counts.
template <typename Body>
void ThreadPool::claim_in_groups(std::span<const int> counts, std::span<std::atomic<int>> next,
                                 const Body& body) {
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  run([&](int thread) {
    const int group = thread * static_cast<int>(counts.size()) / size();
    try {
      for (int index = next[group]++; index < counts[group] && !failed; index = next[group]++) {
        body(group, index, thread);
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
    // The job takes workers only while the caller is in it.
    if (thread == 0) {
      spin_until([&] { return failed || std::ranges::equal(counts, next, std::less_equal()); });
    }
  });
  if (failure) std::rethrow_exception(failure);
}

void ThreadPool::for_each(int count, const std::function<void(int, int)>& body) {
  if (count == 1) return body(0, 0);
  std::atomic<int> next = 0;
  claim_in_groups({&count, 1}, {&next, 1},
                  [&](int /*group*/, int index, int thread) { body(index, thread); });
}

void ThreadPool::for_each_by_node(std::span<const int> counts, const std::function<void(int, int)>& body) {
  std::vector<std::atomic<int>> next(counts.size());
  claim_in_groups(counts, next, [&](int node, int index, int /*thread*/) { body(node, index); });
}

}  // namespace moraine

#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <span>
#include <thread>
#include <vector>

#include "base/numa.h"

namespace moraine {

// Waits for something that is microseconds away. Yielding after a while keeps a shared core usable.
template <typename Condition>
void spin_until(Condition condition) {
  constexpr int kSpinsBeforeYield = 512;
  for (int spins = 0; !condition(); ++spins) {
    if (spins >= kSpinsBeforeYield) {
      std::this_thread::yield();
    } else {
#ifdef __x86_64__
      __builtin_ia32_pause();
#endif
    }
  }
}

// Threads that help their caller. Nobody waits for a worker that has not started, so losing a core to
// another process slows a job down instead of stalling it. One thread at a time may use a pool.
class ThreadPool {
 public:
  explicit ThreadPool(int num_threads) : ThreadPool(ThreadPlacement{num_threads}) {}
  explicit ThreadPool(const ThreadPlacement& placement);
  ~ThreadPool();

  // With the caller.
  int size() const { return static_cast<int>(workers_.size()) + 1; }

  // NUMA nodes. Each has an equal run of the threads, the caller's first.
  int num_nodes() const { return num_nodes_; }

  // Calls job(thread) on the caller, as thread 0, and on each worker that wakes before that call returns.
  // A job therefore claims its work from shared counters. It must not throw. Allocates nothing.
  template <typename Job>
  void run(const Job& job) {
    run_erased([](const void* erased, int thread) { (*static_cast<const Job*>(erased))(thread); }, &job);
  }

  // Calls body(index, thread) for each index below `count`. The first exception stops it and is rethrown.
  void for_each(int count, const std::function<void(int index, int thread)>& body);

  // The same with a count for each node, whose calls are made by its own threads alone.
  void for_each_by_node(std::span<const int> counts, const std::function<void(int node, int index)>& body);

 private:
  using ErasedJob = void (*)(const void* job, int thread);

  template <typename Body>
  void claim_in_groups(std::span<const int> counts, std::span<std::atomic<int>> next, const Body& body);
  void run_erased(ErasedJob call, const void* job);
  void work(int thread);
  void stop();

  static constexpr uint32_t kOpen = 1U << 31;

  int num_nodes_;
  ErasedJob call_ = nullptr;
  const void* job_ = nullptr;
  std::atomic<uint32_t> gate_ = 0;  // kOpen while a job takes workers, plus the number inside
  std::atomic<uint32_t> num_jobs_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace moraine

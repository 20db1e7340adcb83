#include "base/thread_pool.h"

#include <chrono>
#include <exception>

#include "base/error.h"

namespace moraine {

// Longer than the gap between two steps, so that a busy engine never pays for a wake-up.
constexpr std::chrono::microseconds kStayAwake(1000);

ThreadPool::ThreadPool(int num_threads) {
  try {
    for (int thread = 1; thread < num_threads; ++thread) {
      workers_.emplace_back(&ThreadPool::work, this, thread);
    }
  } catch (const std::system_error& error) {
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

void ThreadPool::work(int thread) {
  for (uint32_t seen = 0; !stopping_;) {
    const auto bedtime = std::chrono::steady_clock::now() + kStayAwake;
    spin_until([&] { return num_jobs_ != seen || std::chrono::steady_clock::now() > bedtime; });
    num_jobs_.wait(seen);
    seen = num_jobs_;
    if ((gate_++ & kOpen) != 0) call_(job_, thread);
    --gate_;
  }
}

void ThreadPool::for_each(int count, const std::function<void(int, int)>& body) {
  if (count == 1) {
    body(0, 0);
    return;
  }
  std::atomic<int> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  run([&](int thread) {
    try {
      for (int index = next++; index < count && !failed; index = next++) body(index, thread);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace moraine

#pragma once

#include <condition_variable>
#include <mutex>

#include "api/generation.h"

namespace moraine {

// Lets a thread with nothing else to do sleep until one of its generations is ready.
class Doorbell {
 public:
  Listener listener() {
    return {.wake = [this] {
      const std::scoped_lock lock(mutex_);
      rung_ = true;
      changed_.notify_one();
    }};
  }

  // Returns at once if it has rung since the last wait.
  void wait() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return rung_; });
    rung_ = false;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool rung_ = false;
};

}  // namespace moraine

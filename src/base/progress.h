#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>

namespace moraine {

// Progress of long work, on stderr: a bar on a terminal, a line now and then elsewhere.
// Work that ends within a second prints nothing. Any thread may advance it.
class Progress {
 public:
  enum class Unit { items, bytes };

  Progress(std::string label, int64_t total, Unit unit = Unit::items);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void advance(int64_t amount = 1);

 private:
  using Clock = std::chrono::steady_clock;

  void show();

  std::string label_;
  int64_t total_;
  Unit unit_;
  bool on_terminal_;

  std::mutex mutex_;
  int64_t done_ = 0;
  bool shown_ = false;
  Clock::time_point next_show_ = Clock::now() + std::chrono::seconds(1);
};

}  // namespace moraine

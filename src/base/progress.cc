#include "base/progress.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/log.h"
#include "base/numbers.h"

namespace moraine {

using namespace std::chrono_literals;

Progress::Progress(std::string label, int64_t total, Unit unit)
    : label_(std::move(label)), total_(total), unit_(unit), on_terminal_(isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  if (shown_ && on_terminal_) std::fputs("\r\033[K", stderr);
}

void Progress::advance(int64_t amount) {
  const std::scoped_lock lock(mutex_);
  done_ += amount;
  if (Clock::now() < next_show_) return;
  next_show_ = Clock::now() + (on_terminal_ ? 100ms : 5000ms);
  show();
}

void Progress::show() {
  constexpr int kBarWidth = 24;
  const auto amount = [this](int64_t n) {
    return unit_ == Unit::bytes ? format_bytes(n) : std::to_string(n);
  };
  const double share = total_ > 0 ? std::clamp(static_cast<double>(done_) / total_, 0.0, 1.0) : 0.0;
  const std::string figures = fmt::format("{:.0f}% ({} of {})", 100 * share, amount(done_), amount(total_));
  if (on_terminal_) {
    const std::string filled(static_cast<size_t>(share * kBarWidth), '#');
    fmt::print(stderr, "\r{} [{:.<{}}] {}\033[K", label_, filled, kBarWidth, figures);
  } else {
    log_info("{}: {}", label_, figures);
  }
  shown_ = true;
}

}  // namespace moraine

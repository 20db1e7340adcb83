#include "text/jinja/budget.h"

#include <algorithm>

#include "base/error.h"

namespace moraine::jinja {
namespace {

thread_local Budget* current = nullptr;

}  // namespace

Budget::Budget(int64_t max_steps) : max_steps_(max_steps) { current = this; }

Budget::~Budget() { current = nullptr; }

void spend(size_t steps) {
  if (current == nullptr) return;
  current->steps_ += static_cast<int64_t>(steps);
  if (current->steps_ > current->max_steps_) {
    throw Error("rendering takes more than {} steps", current->max_steps_);
  }
}

Reservation::Reservation(size_t bytes) : budget_(current), bytes_(bytes) {
  if (budget_ == nullptr) return;
  if (budget_->live_bytes_ + bytes > kMaxLiveBytes) {
    throw Error("rendering takes more than {} MiB of memory", kMaxLiveBytes >> 20);
  }
  budget_->live_bytes_ += bytes;
}

Reservation::~Reservation() {
  if (budget_ != nullptr) budget_->live_bytes_ -= bytes_;
}

Recursion::Recursion() {
  if (current == nullptr) return;
  spend(1);
  if (current->recursion_ == kMaxRecursion) {
    throw Error("recursion goes deeper than {} levels", kMaxRecursion);
  }
  ++current->recursion_;
}

Recursion::~Recursion() {
  if (current != nullptr) --current->recursion_;
}

void check_string_size(size_t bytes) {
  if (bytes > kMaxStringBytes) throw Error("a text is longer than {} MiB", kMaxStringBytes >> 20);
}

void check_item_count(size_t count) {
  if (count > kMaxItems) throw Error("a list or dict has more than {} items", kMaxItems);
}

void append(std::string& out, std::string_view text) {
  check_string_size(out.size() + text.size());
  spend_bytes(text.size());
  out += text;
}

void append_repeated(std::string& out, std::string_view text, int64_t count) {
  if (count <= 0 || text.empty()) return;
  const size_t bytes = text.size() * std::min<size_t>(count, kMaxStringBytes + 1);
  check_string_size(out.size() + bytes);
  spend_bytes(bytes);
  const size_t start = out.size();
  out += text;
  while (out.size() < start + bytes) out.append(out, start, start + bytes - out.size());  // doubles each time
}

}  // namespace moraine::jinja

#include "text/grammar/unique_items.h"

#include <algorithm>

#include "text/output/text_cursor.h"

namespace moraine::grammar {
namespace {

bool is_white_space(uint8_t byte) {
  return kWhiteSpace.find(static_cast<char>(byte)) != std::string_view::npos;
}

}  // namespace

std::optional<UniqueItems> UniqueItems::after(Automaton& automaton, Automaton::State state,
                                              std::string_view bytes) const {
  UniqueItems next = *this;
  for (const uint8_t byte : bytes) {
    if (!next.take(automaton, state, byte)) return std::nullopt;
  }
  return next.can_differ(automaton, state) ? std::optional(std::move(next)) : std::nullopt;
}

bool UniqueItems::may_repeat(std::string_view bytes) const {
  if (!settled_) return false;
  const std::string text = item_ + std::string(item_.empty() ? trim_start(bytes) : bytes);
  for (size_t size = item_.size(); size < text.size(); ++size) {
    if (has(std::string_view(text).substr(0, size))) return true;
  }
  return has_one_from(text);
}

void UniqueItems::settle() {
  if (latest_.empty()) return;
  const auto items = std::make_shared<Items>(settled_ ? *settled_ : Items());
  for (std::string& item : std::exchange(latest_, {})) items->insert(std::move(item));
  settled_ = items;
}

bool UniqueItems::take(Automaton& automaton, Automaton::State& state, uint8_t byte) {
  const bool is_end = ends_item(automaton, state, byte);
  if (is_end && has(item_)) return false;
  state = automaton.next(state, byte);
  const bool is_start = (byte == ',' || byte == '[') && automaton.has_mark(state, Mark::unique_item_start);
  if (is_start && is_end) {
    latest_.push_back(std::exchange(item_, {}));
  } else if (is_end || (is_start && byte == '[')) {
    *this = {};
    is_inside_ = is_start;
  } else if (is_inside_ && !(item_.empty() && is_white_space(byte))) {
    item_ += static_cast<char>(byte);
  }
  return true;
}

bool UniqueItems::ends_item(const Automaton& automaton, Automaton::State state, uint8_t byte) const {
  if (!is_inside_ || (byte != ',' && byte != ']' && !is_white_space(byte))) return false;
  return item_.empty() ? byte == ']' : automaton.has_mark(state, Mark::unique_item_end);
}

bool UniqueItems::has(std::string_view item) const {
  return (settled_ && settled_->contains(item)) || std::ranges::count(latest_, item) > 0;
}

bool UniqueItems::has_one_from(std::string_view start) const {
  const auto starts_so = [&](const std::string& item) { return item.starts_with(start); };
  if (std::ranges::any_of(latest_, starts_so)) return true;
  if (!settled_) return false;
  const auto next = settled_->lower_bound(start);
  return next != settled_->end() && starts_so(*next);
}

// Searches along the earlier items for a byte that leaves them.
bool UniqueItems::can_differ(Automaton& automaton, Automaton::State state) const {
  if (!has_one_from(item_)) return true;
  std::vector<std::pair<std::string, Automaton::State>> open = {{item_, state}};
  while (!open.empty()) {
    const auto [text, at] = std::move(open.back());
    open.pop_back();
    const bool may_end = automaton.has_mark(at, Mark::unique_item_end);
    if (may_end && !has(text)) return true;
    for (int byte = 0; byte <= UINT8_MAX; ++byte) {
      const bool is_between = is_white_space(byte) || byte == ',' || byte == ']';
      const Automaton::State next = automaton.next(at, static_cast<uint8_t>(byte));
      if (next == Automaton::kDead || (is_between && (may_end || text.empty()))) continue;
      if (!has_one_from(open.emplace_back(text + static_cast<char>(byte), next).first)) return true;
    }
  }
  return false;
}

}  // namespace moraine::grammar

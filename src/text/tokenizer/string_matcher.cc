#include "text/tokenizer/string_matcher.h"

namespace moraine::tokenization {

StringMatcher::StringMatcher(std::span<const std::string> strings) : nodes_(1) {
  for (size_t index = 0; index < strings.size(); ++index) {
    State state = kStart;
    for (const char byte : strings[index]) {
      State extended = child(state, byte);
      if (extended == kStart) {
        extended = static_cast<State>(nodes_.size());
        nodes_.push_back(
            {.sibling = nodes_[state].first_child, .depth = nodes_[state].depth + 1, .byte = byte});
        nodes_[state].first_child = extended;
      }
      state = extended;
    }
    if (state != kStart) nodes_[state].match = static_cast<int32_t>(index);
  }
  link_fallbacks();
}

StringMatcher::State StringMatcher::next(State state, char byte) const {
  for (;; state = nodes_[state].fallback) {
    const State extended = child(state, byte);
    if (extended != kStart || state == kStart) return extended;
  }
}

StringMatcher::State StringMatcher::child(State parent, char byte) const {
  State state = nodes_[parent].first_child;
  while (state != kStart && nodes_[state].byte != byte) state = nodes_[state].sibling;
  return state;
}

// Breadth first, since a node's fallback is shallower than it is.
void StringMatcher::link_fallbacks() {
  std::vector<State> queue = {kStart};
  for (size_t i = 0; i < queue.size(); ++i) {
    const State parent = queue[i];
    for (State state = nodes_[parent].first_child; state != kStart; state = nodes_[state].sibling) {
      Node& node = nodes_[state];
      if (parent != kStart) node.fallback = next(nodes_[parent].fallback, node.byte);
      if (node.match < 0) node.match = nodes_[node.fallback].match;
      queue.push_back(state);
    }
  }
}

}  // namespace moraine::tokenization

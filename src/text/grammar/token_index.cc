#include "text/grammar/token_index.h"

#include <algorithm>
#include <bitset>
#include <ranges>

#include "text/tokenizer/utf8.h"

namespace moraine::grammar {
namespace {

using State = Automaton::State;
using tokenization::num_characters;

constexpr int kMaxRun = 16;       // characters of a token that is in a class
constexpr size_t kMaxFront = 24;  // states to follow at once, before a walk is cheaper

// Each holds all or none of the characters beyond ASCII.
std::vector<CharSet> character_classes() {
  const CharRange space{' ', ' '};
  const CharRange upper{'A', 'Z'};
  const CharRange lower{'a', 'z'};
  const CharRange wide{0x80, 0x10FFFF};
  return {{lower},
          {upper, lower},
          {space, lower},
          {space, upper, lower},
          {space, upper, lower, wide},
          complement({{0, 0x1F}, {'"', '"'}, {'\\', '\\'}})};
}

// Adds the states after one of `bytes` to `reached`. False if one of them is not taken.
bool step_all(Automaton& automaton, std::span<const State> from, ByteRange bytes,
              std::vector<State>& reached) {
  for (const State state : from) {
    State previous = -1;
    for (int byte = bytes.first; byte <= bytes.last; ++byte) {
      const State next = automaton.next(state, static_cast<uint8_t>(byte));
      if (next == std::exchange(previous, next) || std::ranges::count(reached, next) > 0) continue;
      if (next == Automaton::kDead || reached.size() == kMaxFront) return false;
      reached.push_back(next);
    }
  }
  return true;
}

using Characters = std::span<const std::vector<ByteRange>>;

bool takes_none(Automaton& automaton, std::span<const State> states, Characters characters) {
  for (const State state : states) {
    for (const std::vector<ByteRange>& sequence : characters) {
      for (int byte = sequence[0].first; byte <= sequence[0].last; ++byte) {
        if (automaton.next(state, static_cast<uint8_t>(byte)) != Automaton::kDead) return false;
      }
    }
  }
  return true;
}

// A state takes every run of some characters up to this length.
struct Reach {
  int length;
  bool is_all;  // and no longer token of them
};

Reach reach_of(Automaton& automaton, State state, Characters characters) {
  std::vector<State> front = {state};
  std::vector<State> inside;
  std::vector<State> deeper;
  for (int length = 0; length < kMaxRun; ++length) {
    if (takes_none(automaton, front, characters)) return {length, true};
    std::vector<State> reached;
    for (const std::vector<ByteRange>& sequence : characters) {
      inside = front;
      for (const ByteRange bytes : std::span(sequence).first(sequence.size() - 1)) {
        deeper.clear();
        if (!step_all(automaton, inside, bytes, deeper)) return {length, false};
        inside.swap(deeper);
      }
      if (!step_all(automaton, inside, sequence.back(), reached)) return {length, false};
    }
    if (reached == front) break;
    front = std::move(reached);
  }
  return {kMaxRun, true};
}

}  // namespace

TokenIndex::TokenIndex(std::vector<std::string_view> texts) : texts_(std::move(texts)) {
  const auto vocab_size = static_cast<int>(texts_.size());
  std::vector<std::bitset<256>> bytes_of_class;
  for (const CharSet& chars : character_classes()) {
    Class& added =
        classes_.emplace_back(Class{.up_to_length = {kMaxRun + 1, TokenMask::none_of(vocab_size)}});
    std::bitset<256>& bytes = bytes_of_class.emplace_back();
    for (const CharRange range : normalized(chars)) {
      std::ranges::move(utf8_sequences(range), std::back_inserter(added.characters));
    }
    for (const auto [first, last] : std::views::join(added.characters)) {
      for (int byte = first; byte <= last; ++byte) bytes.set(byte);
    }
  }

  std::vector<std::vector<Token>> members(classes_.size() + 1);
  for (Token token = 0; token < vocab_size; ++token) {
    const std::string_view text = texts_[token];
    if (text.empty()) continue;
    if (text.find(',') != std::string_view::npos) with_comma_.push_back(token);
    max_token_bytes_ = std::max(max_token_bytes_, text.size());
    const auto holds_it = [&](const std::bitset<256>& bytes) {
      return std::ranges::all_of(text, [&](uint8_t byte) { return bytes[byte]; });
    };
    const bool is_run = num_characters(text) <= kMaxRun && tokenization::is_utf8(text);
    const auto found = is_run ? std::ranges::find_if(bytes_of_class, holds_it) : bytes_of_class.end();
    members[found - bytes_of_class.begin()].push_back(token);
  }
  for (size_t i = 0; i < classes_.size(); ++i) {
    std::vector<TokenMask>& masks = classes_[i].up_to_length;
    for (const Token token : members[i]) masks[num_characters(texts_[token])].add(token);
    for (int length = 1; length <= kMaxRun; ++length) masks[length].add(masks[length - 1]);
    classes_[i].tree = tree_of(std::move(members[i]));
  }
  others_ = tree_of(std::move(members.back()));
}

TokenIndex::Tree TokenIndex::tree_of(std::vector<Token> tokens) const {
  std::ranges::sort(tokens, {}, [this](Token token) { return texts_[token]; });
  Tree tree;
  std::vector<size_t> path;
  std::string_view previous;
  for (const Token token : tokens) {
    const std::string_view text = texts_[token];
    // A second token with the same text gets a last branch of its own.
    const size_t num_shared = std::ranges::mismatch(text, std::exchange(previous, text)).in1 - text.begin();
    path.resize(std::min(num_shared, text.size() - 1));
    while (path.size() < text.size()) {
      tree.push_back({static_cast<uint8_t>(text[path.size()]), 0, static_cast<uint32_t>(path.size()), 0, -1});
      path.push_back(tree.size() - 1);
    }
    tree.back().token = token;
    const auto length = static_cast<uint8_t>(std::clamp<int64_t>(num_characters(text), 1, kMaxRun));
    for (const size_t branch : path) {
      tree[branch].end = tree.size();
      tree[branch].longest = std::max(tree[branch].longest, length);
    }
  }
  return tree;
}

TokenMask TokenIndex::taken_by(Automaton& automaton, State state) const {
  TokenMask mask = TokenMask::none_of(static_cast<int>(texts_.size()));
  const Reach widest = reach_of(automaton, state, classes_.back().characters);
  for (const Class& one : classes_) {
    const bool is_known = widest.is_all || &one == &classes_.back();
    const auto [length, is_all] = is_known ? widest : reach_of(automaton, state, one.characters);
    if (length > 0) mask.add(one.up_to_length[length]);
    if (!is_all) walk(one.tree, length, automaton, state, mask);
  }
  walk(others_, 0, automaton, state, mask);
  return mask;
}

std::vector<Token> TokenIndex::tokens_along(const std::function<bool(std::string_view)>& passes) const {
  std::vector<Token> tokens;
  std::string text;
  const auto search = [&](const Tree& tree) {
    for (size_t i = 0; i < tree.size();) {
      text.resize(tree[i].depth);
      text += static_cast<char>(tree[i].byte);
      const bool goes_on = passes(text);
      if (goes_on && tree[i].token >= 0) tokens.push_back(tree[i].token);
      i = goes_on ? i + 1 : tree[i].end;
    }
  };
  for (const Class& one : classes_) search(one.tree);
  search(others_);
  return tokens;
}

// Adds the tokens that the state takes, but need not look at those of up to `known_length` characters.
void TokenIndex::walk(const Tree& tree, int known_length, Automaton& automaton, State state,
                      TokenMask& mask) const {
  std::vector<State> path(max_token_bytes_ + 1);
  path[0] = state;
  for (size_t i = 0; i < tree.size();) {
    const Branch& branch = tree[i];
    const State next =
        branch.longest <= known_length ? Automaton::kDead : automaton.next(path[branch.depth], branch.byte);
    if (next == Automaton::kDead) {
      i = branch.end;
      continue;
    }
    path[branch.depth + 1] = next;
    if (branch.token >= 0) mask.add(branch.token);
    ++i;
  }
}

}  // namespace moraine::grammar

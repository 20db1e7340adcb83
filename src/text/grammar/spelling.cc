#include "text/grammar/spelling.h"

#include <utf8proc.h>

#include <array>

#include "text/output/arguments.h"

namespace moraine::grammar {
namespace {

// The last character of a first part, unless the bytes of the range already vary independently.
std::optional<char32_t> utf8_cut(CharRange chars) {
  const auto [first, last] = chars;
  for (const char32_t longest : {0x7F, 0x7FF, 0xFFFF}) {
    if (first <= longest && longest < last) return longest;
  }
  for (const char32_t low : {0x3F, 0xFFF, 0x3FFFF}) {
    if (last <= 0x7F || (first & ~low) == (last & ~low)) break;
    if ((first & low) != 0) return first | low;
    if ((last & low) != low) return (last & ~low) - 1;
  }
  return std::nullopt;
}

}  // namespace

void Speller::link(Node from, const CharSet& set, Node next) {
  std::vector<std::string> escaped;
  for (auto [first, last] : set) {
    for (; first <= last && first <= '\\'; ++first) {
      const char byte = static_cast<char>(first);
      if (escapes_ != Escapes::none && (byte < ' ' || byte == '"' || byte == '\\')) {
        escaped.push_back(json_escaped({&byte, 1}));
      } else {
        grammar_.link_bytes(from, byte, byte, next);
      }
    }
    if (first <= last) link_utf8(from, {first, last}, next);
  }
  if (escaped.empty()) return;
  for (std::string& escape : escaped) escape.erase(0, 1);
  const bool takes_any = escapes_ == Escapes::json && set == every_char();
  grammar_.link_bytes(from, '\\', '\\', takes_any ? any_escape(next) : some_escapes(escaped, next));
}

void Speller::link_utf8(Node from, CharRange chars, Node next) {
  for (const std::vector<ByteRange>& sequence : utf8_sequences(chars)) {
    Node rest = next;
    for (size_t i = sequence.size() - 1; i > 0; --i) rest = continuation(sequence[i], rest);
    grammar_.link_bytes(from, sequence[0].first, sequence[0].last, rest);
  }
}

Node Speller::continuation(ByteRange bytes, Node next) {
  const auto [entry, is_new] = continuations_.try_emplace({bytes.first, bytes.last, next});
  if (is_new) grammar_.link_bytes(entry->second = grammar_.add(), bytes.first, bytes.last, next);
  return entry->second;
}

// A rule, since every state of a long pattern may need the same thirty.
Node Speller::some_escapes(const std::vector<std::string>& escapes, Node next) {
  const auto [entry, is_new] = escape_rules_.try_emplace(escapes);
  if (is_new) entry->second = grammar_.one_of(escapes, Grammar::kReturn);
  return grammar_.call(entry->second, next);
}

// Surrogates come only in pairs.
Node Speller::any_escape(Node next) {
  const auto one_of = [this](std::string_view bytes, Node after) {
    const Node node = grammar_.add();
    for (const char byte : bytes) grammar_.link_bytes(node, byte, byte, after);
    return node;
  };
  const auto digits = [&](int count, Node after) {
    for (int i = 0; i < count; ++i) after = one_of("0123456789ABCDEFabcdef", after);
    return after;
  };
  const Node low = grammar_.text("\\u", one_of("Dd", one_of("CDEFcdef", digits(2, next))));
  const Node after_d =
      grammar_.either({one_of("01234567", digits(2, next)), one_of("89ABab", digits(2, low))});
  const Node unit = grammar_.either({one_of("0123456789ABCEFabcef", digits(3, next)), one_of("Dd", after_d)});
  return grammar_.either({one_of("\"/\\bfnrt", next), grammar_.text("u", unit)});
}

std::vector<std::vector<ByteRange>> utf8_sequences(CharRange chars) {
  if (const std::optional<char32_t> cut = utf8_cut(chars)) {
    std::vector<std::vector<ByteRange>> sequences = utf8_sequences({chars.first, *cut});
    std::ranges::move(utf8_sequences({*cut + 1, chars.last}), std::back_inserter(sequences));
    return sequences;
  }
  std::array<uint8_t, 4> first;
  std::array<uint8_t, 4> last;
  utf8proc_encode_char(static_cast<int32_t>(chars.first), first.data());
  std::vector<ByteRange> sequence(utf8proc_encode_char(static_cast<int32_t>(chars.last), last.data()));
  for (size_t i = 0; i < sequence.size(); ++i) sequence[i] = {first[i], last[i]};
  return {sequence};
}

Node spell(Grammar& grammar, const Language& language, Count length, Escapes escapes, Node next) {
  if (language.is_empty() || length.min > length.max) return grammar.add();
  // Only a single loop can go on to any length. Any other has to know which of its paths are long enough.
  if (length.min > 0 && (language.states.size() > 1 || language.states[0].moves.empty())) {
    const Language long_enough = Language::of_all_texts(std::exchange(length.min, 0), grammar.budget());
    return spell(grammar, intersection(language, long_enough, grammar.budget()), length, escapes, next);
  }
  const std::vector<int> distances = language.distances();
  if (distances[0] > length.max) return grammar.add();

  std::vector<Node> nodes(language.states.size());
  for (Node& node : nodes) node = grammar.add();
  const Node end = length == Count() ? next : grammar.step(Edge::Kind::leave, length.min, next);
  Speller speller(grammar, escapes);
  for (size_t state = 0; state < nodes.size(); ++state) {
    if (language.states[state].accepts) grammar.link(nodes[state], end);
    std::map<int, CharSet> by_target;
    for (const auto& [chars, target] : language.states[state].moves) by_target[target].push_back(chars);
    for (const auto& [target, chars] : by_target) {
      const Node from = length == Count() ? nodes[state] : grammar.add();
      speller.link(from, chars, nodes[target]);
      // A character is begun only if there is room for it and for the shortest way on.
      if (length.max != kUnbounded) {
        grammar.add_edge(
            nodes[state],
            {.kind = Edge::Kind::count, .next = from, .argument = length.max - distances[target]});
      } else if (length.min > 0) {
        grammar.add_edge(nodes[state], {.kind = Edge::Kind::tally, .next = from, .argument = length.min});
      }
    }
  }
  return nodes[0];
}

}  // namespace moraine::grammar

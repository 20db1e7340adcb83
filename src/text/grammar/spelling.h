#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "text/grammar/grammar.h"
#include "text/grammar/shape.h"

// From characters to the bytes that spell them.
namespace moraine::grammar {

struct ByteRange {
  uint8_t first;
  uint8_t last;
};

// The UTF-8 of a range of characters: each sequence stands for any one byte of each of its ranges.
std::vector<std::vector<ByteRange>> utf8_sequences(CharRange chars);

// JSON has several spellings of a character, unless they must be the `shortest`.
enum class Escapes { none, json, shortest };

// Adds the bytes of single characters to a grammar, and shares what nodes it can.
class Speller {
 public:
  Speller(Grammar& grammar, Escapes escapes) : grammar_(grammar), escapes_(escapes) {}

  // `from` gets only edges that take a byte.
  void link(Node from, const CharSet& set, Node next);

 private:
  void link_utf8(Node from, CharRange chars, Node next);
  Node continuation(ByteRange bytes, Node next);
  Node some_escapes(const std::vector<std::string>& escapes, Node next);
  Node any_escape(Node next);

  Grammar& grammar_;
  Escapes escapes_;
  std::map<std::tuple<uint8_t, uint8_t, Node>, Node> continuations_;
  std::map<std::vector<std::string>, Node> escape_rules_;
};

// The texts of a language that have from `length.min` to `length.max` characters. Bounds use the counter.
Node spell(Grammar& grammar, const Language& language, Count length, Escapes escapes, Node next);

}  // namespace moraine::grammar

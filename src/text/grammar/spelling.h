#pragma once

#include <cstdint>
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

enum class Escapes { none, json };

// The texts of a language that have from `length.min` to `length.max` characters. Bounds use the counter.
Node spell(Grammar& grammar, const Language& language, Count length, Escapes escapes, Node next);

}  // namespace moraine::grammar

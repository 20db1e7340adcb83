#pragma once

#include "text/grammar/shape.h"

namespace moraine::grammar {

// No grammar has just the values of every schema, and validators differ on some. So a schema is read in two
// ways: what is written must be surely valid, and must not be even possibly valid where it has to fail.
enum class Reading { surely, possibly };

constexpr Reading opposite(Reading reading) {
  return reading == Reading::surely ? Reading::possibly : Reading::surely;
}

enum class Draft { four, six_or_seven, of_2019, of_2020, unstated };

Draft draft_of(const Json& root);

// Its value is a Lark grammar for a string.
inline constexpr const char* kLarkKeyword = "x-moraine-lark";

// Narrows shapes by the keywords of a schema that are about the value itself. One that cannot be enforced, or
// is malformed, is an Error that names it. Unknown ones are annotations.
struct Keywords {
  void apply(const Json& schema, Shape& shape) const;

  // The first goes before anything of a schema with "unevaluatedProperties", and the second after all else.
  static void begin_evaluating(Shape& shape) { shape.object.evaluators.push_back(nullptr); }
  void apply_to_unevaluated(const Json& schema, Shape& shape) const;

  Reading reading;
  Draft draft;
  Patterns& patterns;
  Budget& budget;
};

}  // namespace moraine::grammar

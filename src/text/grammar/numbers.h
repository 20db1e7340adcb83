#pragma once

#include <compare>
#include <optional>

#include "text/grammar/language.h"

namespace moraine::grammar {

// The numbers that a schema allows. A long double holds every double and every 64-bit integer exactly.
struct NumberRange {
  struct Bound {
    long double value;
    bool is_exclusive;

    auto operator<=>(const Bound&) const = default;
  };

  void raise_min(Bound bound);
  void lower_max(Bound bound);

  bool contains(long double number) const;
  bool lies_below(const NumberRange& other) const;

  auto operator<=>(const NumberRange&) const = default;

  std::optional<Bound> min;
  std::optional<Bound> max;
  std::optional<int> multiple_of;
};

// How JSON spells them, in a bounded number of digits.
Language integers_in(const NumberRange& range, Budget& budget);
Language fractions_in(const NumberRange& range, Budget& budget);

}  // namespace moraine::grammar

#pragma once

#include <compare>
#include <cstdint>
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

  // 0.25 is 25 units with 2 decimals.
  struct Divisor {
    int64_t units;
    int decimals;

    auto operator<=>(const Divisor&) const = default;
  };

  void raise_min(Bound bound);
  void lower_max(Bound bound);

  // False if that is not positive, or takes too many digits.
  bool keep_multiples_of(double factor);

  bool contains(long double number) const;
  bool spans_an_integer() const;
  bool lies_below(const NumberRange& other) const;

  auto operator<=>(const NumberRange&) const = default;

  std::optional<Bound> min;
  std::optional<Bound> max;
  std::optional<Divisor> divisor;
};

// Counting digits beside a long division would take too many states, so the caller does that.
inline constexpr int kMaxMultipleLength = 19;

// How JSON spells them, in a bounded number of digits. Fractions that may not be whole have one spelling
// each.
Language integers_in(const NumberRange& range, Budget& budget);
Language fractions_in(const NumberRange& range, bool may_be_whole, Budget& budget);

}  // namespace moraine::grammar

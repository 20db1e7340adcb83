#include "text/grammar/numbers.h"

#include <array>
#include <charconv>
#include <cmath>
#include <numeric>

#include "text/grammar/regex.h"

namespace moraine::grammar {
namespace {

constexpr std::string_view kIntegers = R"(0|-?[1-9]\d{0,18})";
constexpr std::string_view kLongIntegers = R"(0|-?[1-9]\d*)";
constexpr std::string_view kFreeFractions = R"(-?(0|[1-9]\d{0,18})(\.\d{1,18})?([eE][+-]?\d\d?)?)";

// Of up to 15 digits, different numbers stay different as doubles, so none is rounded onto a bound.
// Negative zero is left out, so that the sign alone says on which side of zero a number lies.
constexpr std::string_view kExactFractions = R"((?!-[0.]*$)(?=-?[\d.]{3,16}$)-?(0|[1-9]\d*)\.\d+)";

// Compares a number with a bound, digit by digit.
class Comparison {
 public:
  struct Progress {
    bool is_negative = false;
    bool in_fraction = false;
    size_t num_digits = 0;  // of the part that is being read
    int order = 0;          // of the magnitudes, as far as they have been read

    auto operator<=>(const Progress&) const = default;
  };

  explicit Comparison(long double bound) : is_negative_(bound < 0) {
    std::array<char, 400> buffer;  // the longest double has 326 characters
    const long double magnitude = std::abs(bound);
    const auto print = [&](auto value) {
      return std::to_chars(buffer.begin(), buffer.end(), value, std::chars_format::fixed).ptr;
    };
    const std::string_view text(buffer.data(), magnitude == std::floor(magnitude) && magnitude < 1e20L
                                                   ? print(magnitude)
                                                   : print(static_cast<double>(magnitude)));
    whole_ = text.substr(0, text.find('.'));
    fraction_ = text.substr(std::min(whole_.size() + 1, text.size()));
  }

  Progress after(Progress at, char next) const {
    if (next == '-') return {.is_negative = true};
    if (next == '.') return {at.is_negative, true, 0, order_of_whole(at)};
    const std::string& digits = at.in_fraction ? fraction_ : whole_;
    const char theirs = at.num_digits < digits.size() ? digits[at.num_digits] : '0';
    if (at.order == 0) at.order = static_cast<int>(next > theirs) - static_cast<int>(next < theirs);
    at.num_digits = std::min(at.num_digits + 1, digits.size() + 1);
    return at;
  }

  // -1, 0 or 1, for a number that ends here.
  int order(Progress at) const {
    if (at.is_negative != is_negative_) return at.is_negative ? -1 : 1;
    if (!at.in_fraction) at = after(at, '.');
    if (at.order == 0 && at.num_digits < fraction_.size()) at.order = -1;
    return is_negative_ ? -at.order : at.order;
  }

 private:
  int order_of_whole(Progress at) const {
    return at.num_digits == whole_.size() ? at.order : at.num_digits < whole_.size() ? -1 : 1;
  }

  bool is_negative_;
  std::string whole_;
  std::string fraction_;
};

// Keeps the numbers of which `is_kept` approves, after `read` has taken a `Summary` through their characters.
template <typename Summary>
Language filtered(const Language& numbers, const auto& read, const auto& is_kept, Budget& budget) {
  if (numbers.is_empty()) return numbers;
  using Key = std::pair<int, Summary>;
  return Language::explore(Key(), budget, [&](const Key& key, const auto& move) {
    for (const auto& [chars, target] : numbers.states[key.first].moves) {
      for (char32_t next = chars.first; next <= chars.last; ++next) {
        move({next, next}, Key(target, read(key.second, static_cast<char>(next))));
      }
    }
    return numbers.states[key.first].accepts && is_kept(key.second);
  });
}

Language within_bounds(Language numbers, const NumberRange& range, Budget& budget) {
  for (const int side : {1, -1}) {
    const std::optional<NumberRange::Bound>& bound = side > 0 ? range.min : range.max;
    if (!bound) continue;
    const Comparison comparison(bound->value);
    numbers = filtered<Comparison::Progress>(
        numbers, [&](auto at, char next) { return comparison.after(at, next); },
        [&](auto at) { return comparison.order(at) * side >= (bound->is_exclusive ? 1 : 0); }, budget);
  }
  return numbers;
}

int64_t power_of_ten(int exponent) { return exponent == 0 ? 1 : 10 * power_of_ten(exponent - 1); }

// The number in units of the last of so many decimals, if it has no more.
std::optional<long double> in_units(long double number, int decimals) {
  const int64_t scale = power_of_ten(decimals);
  const long double units = std::round(number * scale);
  const bool is_exact = static_cast<double>(units / scale) == static_cast<double>(number);
  return is_exact ? std::optional(units) : std::nullopt;
}

struct LongDivision {
  int64_t rest = 0;
  std::optional<int> decimals;
  bool has_too_many = false;

  auto operator<=>(const LongDivision&) const = default;
};

Language multiples_among(const Language& numbers, NumberRange::Divisor divisor, Budget& budget) {
  using Progress = LongDivision;
  const auto read = [&](Progress at, char next) -> Progress {
    if (next == '-' || at.has_too_many) return at;
    if (next == '.') return {at.rest, 0};
    if (at.decimals == divisor.decimals) return next == '0' ? at : Progress{.has_too_many = true};
    if (at.decimals) ++*at.decimals;
    return {(10 * at.rest + next - '0') % divisor.units, at.decimals};
  };
  const auto is_kept = [&](Progress at) {
    return !at.has_too_many &&
           at.rest * power_of_ten(divisor.decimals - at.decimals.value_or(0)) % divisor.units == 0;
  };
  return filtered<Progress>(numbers, read, is_kept, budget);
}

Language numbers_in(const NumberRange& range, std::string_view spelling, Budget& budget) {
  const Language numbers = within_bounds(whole_matches(spelling, budget), range, budget);
  return range.divisor ? multiples_among(numbers, *range.divisor, budget) : numbers;
}

bool is_gap_between(const NumberRange::Bound& max, const NumberRange::Bound& min) {
  return max.value < min.value || (max.value == min.value && (max.is_exclusive || min.is_exclusive));
}

}  // namespace

void NumberRange::raise_min(Bound bound) {
  if (!min || bound.value > min->value || (bound.value == min->value && bound.is_exclusive)) min = bound;
}

void NumberRange::lower_max(Bound bound) {
  if (!max || bound.value < max->value || (bound.value == max->value && bound.is_exclusive)) max = bound;
}

bool NumberRange::keep_multiples_of(double factor) {
  constexpr int64_t kMaxUnits = 999'999;
  constexpr int kMaxDecimals = 9;
  const Divisor old = divisor.value_or(Divisor{0, 0});
  for (int decimals = old.decimals; decimals <= kMaxDecimals; ++decimals) {
    const std::optional<long double> units = in_units(factor, decimals);
    if (!units) continue;
    const int64_t old_units = divisor ? old.units * power_of_ten(decimals - old.decimals) : 1;
    if (*units < 1 || *units > kMaxUnits || old_units > kMaxUnits) return false;
    divisor = {std::lcm(old_units, static_cast<int64_t>(*units)), decimals};
    while (divisor->decimals > 0 && divisor->units % 10 == 0) {
      divisor = {divisor->units / 10, divisor->decimals - 1};
    }
    return divisor->units <= kMaxUnits;
  }
  return false;
}

bool NumberRange::contains(long double number) const {
  const Bound point{number, false};
  if ((min && is_gap_between(point, *min)) || (max && is_gap_between(*max, point))) return false;
  if (!divisor) return true;
  const std::optional<long double> units = in_units(number, divisor->decimals);
  return units && std::fmod(*units, divisor->units) == 0;
}

bool NumberRange::spans_an_integer() const {
  if (!min || !max) return true;
  return !is_gap_between(*max,
                         {min->is_exclusive ? std::floor(min->value) + 1 : std::ceil(min->value), false});
}

bool NumberRange::lies_below(const NumberRange& other) const {
  return max && other.min && is_gap_between(*max, *other.min);
}

Language integers_in(const NumberRange& range, Budget& budget) {
  return numbers_in(range, range.divisor ? kLongIntegers : kIntegers, budget);
}

Language fractions_in(const NumberRange& range, bool may_be_whole, Budget& budget) {
  if (range.divisor && range.divisor->decimals == 0) return {};
  if (may_be_whole) {
    return numbers_in(range, range == NumberRange() ? kFreeFractions : kExactFractions, budget);
  }
  return difference(numbers_in(range, kExactFractions, budget), texts_with_match("0$", budget), budget);
}

}  // namespace moraine::grammar

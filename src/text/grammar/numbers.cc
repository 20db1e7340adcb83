#include "text/grammar/numbers.h"

#include <array>
#include <charconv>
#include <cmath>

#include "text/grammar/regex.h"

namespace moraine::grammar {
namespace {

constexpr std::string_view kIntegers = R"(0|-?[1-9]\d{0,18})";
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

bool NumberRange::contains(long double number) const {
  const Bound point{number, false};
  return !(min && is_gap_between(point, *min)) && !(max && is_gap_between(*max, point)) &&
         (!multiple_of || std::fmod(number, *multiple_of) == 0);
}

bool NumberRange::lies_below(const NumberRange& other) const {
  return max && other.min && is_gap_between(*max, *other.min);
}

Language integers_in(const NumberRange& range, Budget& budget) {
  Language integers = within_bounds(whole_matches(kIntegers, budget), range, budget);
  if (!range.multiple_of) return integers;
  return filtered<int>(
      integers,
      [&](int rest, char next) { return next == '-' ? 0 : (10 * rest + next - '0') % *range.multiple_of; },
      [](int rest) { return rest == 0; }, budget);
}

Language fractions_in(const NumberRange& range, Budget& budget) {
  if (range.multiple_of) return {};
  if (!range.min && !range.max) return whole_matches(kFreeFractions, budget);
  return within_bounds(whole_matches(kExactFractions, budget), range, budget);
}

}  // namespace moraine::grammar

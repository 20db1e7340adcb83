#include "cli/parsing/flag_values.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <memory>
#include <sstream>

#include "base/json.h"

namespace moraine::cli {

int64_t parse_integer(std::string_view text, int64_t min, int64_t max) {
  constexpr std::string_view kSuffixes = "kmgt";
  std::string_view digits = text;
  long double scale = 1;  // long, to hold every integer of 64 bits
  if (const size_t power = text.empty() ? kSuffixes.npos : kSuffixes.find(std::tolower(text.back()));
      power != kSuffixes.npos) {
    scale = std::pow(std::isupper(text.back()) != 0 ? 1024.0L : 1000.0L, power + 1);
    digits.remove_suffix(1);
  }
  long double number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number, std::chars_format::fixed);
  const bool is_whole = scale > 1 || number == std::floor(number);
  number = std::round(number * scale);
  const bool in_range = number >= min && number <= max;  // which NaN is not
  if (error != std::errc() || end != digits.end() || !is_whole || !in_range) {
    throw UsageError("expected an integer from {} to {}, not \"{}\"", min, max, text);
  }
  return static_cast<int64_t>(number);
}

double parse_number(std::string_view text, double min) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end() || !std::isfinite(number) || number < min) {
    throw UsageError("expected a number of at least {}, not \"{}\"", min, text);
  }
  return number;
}

std::string one_of(const std::string& value, const std::vector<std::string_view>& choices) {
  if (std::ranges::count(choices, value) > 0) return value;
  throw UsageError("expected one of {}, not \"{}\"", fmt::join(choices, ", "), value);
}

CommandLine::Setter json_reader(std::function<void(const Config&)> read) {
  return [read = std::move(read)](const std::string& text) {
    try {
      read(Config::parse(text, "the value"));
    } catch (const Error& error) {
      throw UsageError("{}", error.what());
    }
  };
}

CommandLine::Setter merging_json_reader(std::function<void(const Config&)> read) {
  return json_reader([read = std::move(read), all = std::make_shared<Json>()](const Config& more) {
    all->update(more.json(), /*merge_objects=*/true);
    read(Config::parse(to_text(*all), "the value"));
  });
}

std::vector<int> parse_integers(std::string list, int min) {
  std::ranges::replace_if(list, [](char c) { return c == ',' || c == '[' || c == ']'; }, ' ');
  std::istringstream words(list);
  std::vector<int> integers;
  for (std::string word; words >> word;) integers.push_back(parse_integer(word, min));
  return integers;
}

}  // namespace moraine::cli

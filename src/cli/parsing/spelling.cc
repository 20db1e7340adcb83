#include "cli/parsing/spelling.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <vector>

#include "cli/parsing/llama_cpp_flags.h"

namespace moraine::cli {
namespace {

// Levenshtein's, in which a swap of neighbours counts once.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<size_t> above = row;
  std::vector<size_t> two_above = row;
  for (size_t i = 1; i <= a.size(); ++i) {
    two_above.swap(above);
    above.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], two_above[j - 2] + 1);
      }
    }
  }
  return row.back();
}

std::string bare_name(std::string_view word) {
  std::string name(word.substr(std::min(word.find_first_not_of('-'), word.size())));
  std::ranges::replace(name, '_', '-');
  return name;
}

}  // namespace

bool looks_like_flag(std::string_view word) {
  for (const std::string_view dash : {"--", "-", "\u2013", "\u2014"}) {
    if (!word.starts_with(dash) || word == dash) continue;
    const unsigned char next = word[dash.size()];
    return std::isalpha(next) != 0 || next == '-';
  }
  return false;
}

std::optional<std::string> closest_name(std::string_view word, std::span<const std::string> names) {
  constexpr size_t kShortestStart = 4;
  const std::string typed = bare_name(word);
  std::optional<std::string> closest;
  size_t least = std::min<size_t>(typed.size() / 4, 3) + 1;
  for (const std::string& name : names) {
    if (const size_t distance = edit_distance(typed, bare_name(name)); distance < least) {
      least = distance;
      closest = name;
    }
  }
  if (closest || typed.size() < kShortestStart) return closest;
  const auto longer = std::ranges::find_if(
      names, [&](const std::string& name) { return bare_name(name).starts_with(typed); });
  return longer == names.end() ? std::nullopt : std::optional(*longer);
}

std::string describe_unknown_flag(std::string_view word, std::string_view place,
                                  std::span<const std::string> flags) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.";
  constexpr size_t kLongestShortFlag = 5;  // a longer word with one dash may be a key that starts so
  std::string name(word.substr(0, word.find_first_not_of(kLetters)));
  for (const std::string_view secret : {"api-key", "hf-token"}) {  // whose value may lack its space
    const std::string bare = bare_name(name);
    if (bare.starts_with(secret) && bare.size() > secret.size() + 1) {
      name.replace(name.size() - bare.size() + secret.size(), name.npos, "...");
    }
  }
  const std::optional<std::string> closest = closest_name(name, flags);
  if (closest == name) {
    return fmt::format("{} has more than {}; make its value an argument of its own", place, name);
  }
  if (const auto advice = llama_cpp_advice(name)) {
    return fmt::format("unknown flag {}, which is llama.cpp's; {}", name, *advice);
  }
  if (closest) return fmt::format("unknown flag {} (did you mean {}?)", name, *closest);
  if (name.starts_with("--") || (!name.empty() && name.size() <= kLongestShortFlag)) {
    return "unknown flag " + name;
  }
  return fmt::format("{} is an unknown flag", place);
}

}  // namespace moraine::cli

// The half of bench/schemas.py that runs moraine's compiler. For each line of
//   {"schema": S, "texts": [...], "walks": N}
// it prints {"refusal": "..."}, or where the grammar stops in each text and what N random walks wrote.
#include <array>
#include <iostream>
#include <numeric>
#include <random>

#include "base/json.h"
#include "text/grammar/answer.h"
#include "text/grammar/matcher.h"
#include "text/grammar/token_index.h"

namespace {

using moraine::Json;
using moraine::grammar::Matcher;
using moraine::grammar::TokenIndex;

constexpr size_t kMaxWalkBytes = 4000;
constexpr int kNumBytes = 256;

const TokenIndex& bytes_as_tokens() {
  static std::array<char, kNumBytes> bytes;
  static const TokenIndex index = [] {
    std::vector<std::string_view> texts;
    std::iota(bytes.begin(), bytes.end(), 0);
    std::ranges::transform(bytes, std::back_inserter(texts),
                           [](const char& byte) { return std::string_view(&byte, 1); });
    return TokenIndex(std::move(texts));
  }();
  return index;
}

// Mostly a visible one. Left to chance, little would be opened, and nothing would ever be closed.
std::optional<uint8_t> random_byte(const Matcher& matcher, size_t num_written, std::mt19937& random) {
  const bool hurries = random() % 600 < 100 + num_written;
  for (const uint8_t closer : std::string_view(hurries ? "]}\"" : "")) {
    if (matcher.after(closer)) return closer;
  }
  const std::string_view liked = ",,,{[\"";
  if (const uint8_t byte = liked[random() % liked.size()]; random() % 4 == 0 && matcher.after(byte)) {
    return byte;
  }
  const int first = random() % 16 == 0 ? random() % kNumBytes : '!' + random() % 94;
  const int stride = 2 * (random() % (kNumBytes / 2)) + 1;
  for (int i = 0; i < 2 * kNumBytes; ++i) {
    const auto byte = static_cast<uint8_t>(first + i * stride);
    if ((i == 0 || i >= kNumBytes || std::isgraph(byte) != 0) && matcher.after(byte)) return byte;
  }
  return std::nullopt;
}

// Null if it grows too long. What stops at a dead end is returned, and is no JSON.
Json random_walk(Matcher matcher, std::mt19937& random) {
  for (std::string text; text.size() < kMaxWalkBytes;) {
    const std::optional<uint8_t> byte = random_byte(matcher, text.size(), random);
    if (!byte || (matcher.can_end() && random() % 4 == 0)) return text;
    text += static_cast<char>(*byte);
    matcher = *matcher.after(*byte);
  }
  return nullptr;
}

// The text up to the first byte that the grammar does not take, or null if it takes all.
Json stop_in(std::optional<Matcher> matcher, const std::string& text) {
  size_t size = 0;
  while (size < text.size() && matcher) matcher = matcher->after(static_cast<uint8_t>(text[size++]));
  return matcher && matcher->can_end() ? Json() : Json(text.substr(0, size));
}

Json try_schema(const std::string& line) try {
  const Json task = moraine::parse_json(line, "the schema");
  moraine::grammar::AnswerGrammar answer;
  answer.allow_json(task.at("schema"));
  const Matcher start(std::move(answer).finish(), bytes_as_tokens());
  Json result = {{"stops", Json::array()}, {"written", Json::array()}};
  for (const Json& text : task.at("texts")) result["stops"].push_back(stop_in(start, text));
  std::mt19937 random(line.size());
  for (int i = 0; i < task.at("walks"); ++i) result["written"].push_back(random_walk(start, random));
  return result;
} catch (const moraine::Error& error) {
  return {{"refusal", error.what()}};
}

}  // namespace

int main() try {
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << moraine::to_text(try_schema(line)) << '\n' << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

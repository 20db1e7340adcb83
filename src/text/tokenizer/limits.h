#pragma once

#include <cstddef>
#include <cstdint>

#include "base/error.h"

// What a tokenizer may ask for. docs/reference/tokenizers.md states these.
namespace moraine::tokenization {

inline constexpr size_t kMaxTokenBytes = 4096;
inline constexpr size_t kMaxSearchedPieceBytes = 512;  // Unigram and WordPiece look this far from each place
inline constexpr size_t kMaxSteps = 64;                // in one stage; also the tokens that go around a text

// In a tiktoken file. Finding the merges takes time by the squares of the tokens' lengths.
inline constexpr size_t kMaxSquaredTokenBytes = 1 << 30;
inline constexpr int kMaxReservedTokens = 1 << 16;

inline constexpr size_t kMaxPatternBytes = 8192;
inline constexpr size_t kMaxPatternDepth = 64;
inline constexpr size_t kMaxPatternClasses = 1024;
inline constexpr size_t kMaxPatternInstructions = 8192;

// Of all patterns on one text. Those in use take up to about 30 steps for each byte.
inline constexpr int64_t kMaxSearchSteps = 50'000'000;
inline constexpr int64_t kMaxSearchStepsPerByte = 100;
inline constexpr size_t kMaxSearchAlternatives = 1 << 21;  // a repeated group leaves one or more each time

inline void check_token_size(std::string_view token, size_t max_bytes = kMaxTokenBytes) {
  if (token.size() <= max_bytes) return;
  throw Error("the token \"{:.40}...\" is longer than {} bytes", token, max_bytes);
}

// A few steps that each double a text would fill any memory. NFKC makes one character 11 times as long.
class GrowthLimit {
 public:
  explicit GrowthLimit(size_t original_bytes) : max_bytes_(kMaxFactor * original_bytes + kSlackBytes) {}

  void check(size_t bytes) const {
    if (bytes > max_bytes_) throw Error("the tokenizer makes a text more than {} times as long", kMaxFactor);
  }

 private:
  static constexpr size_t kMaxFactor = 16;
  static constexpr size_t kSlackBytes = 64;  // for a prefix

  size_t max_bytes_;
};

}  // namespace moraine::tokenization

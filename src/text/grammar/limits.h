#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "base/error.h"

// What a request's schemas, patterns and grammars may ask for. docs/reference/limits.md states these.
namespace moraine::grammar {

inline constexpr size_t kMaxSchemaBytes = 256 << 10;
inline constexpr int kMaxNesting = 64;  // of $ref and the like for one value, or of a pattern's groups
inline constexpr size_t kMaxSchemasOfValue = 256;  // that allOf and $ref bring to one property or item
inline constexpr size_t kMaxAlternatives = 1024;   // for one value; an enum is one
inline constexpr size_t kMaxWaysToDiffer = 32;  // from the other branches of a "oneOf"; more are not written
inline constexpr size_t kMaxKindsOfName = 64;   // that "patternProperties" tell apart
inline constexpr size_t kMaxLanguageStates = 8192;
inline constexpr int64_t kMaxCompileSteps = 10'000'000;  // for a whole request

// These bound the time of a mask, on the engine's thread. They count strings that may be open at once.
inline constexpr size_t kMaxRivalStrings = 1024;
inline constexpr size_t kMaxRivalPatterns = 128;

// No count tells ahead how ambiguous an EBNF grammar is, so this bounds each of its masks.
inline constexpr int64_t kMaxMaskSteps = 4'000'000;

inline constexpr size_t kBytesPerStep = 256;  // of comparing

inline void refuse_long_source(std::string_view text) {
  if (text.size() > kMaxSchemaBytes) {
    throw Error("it has {} bytes, and the limit is {}", text.size(), kMaxSchemaBytes);
  }
}

// Counts the steps of compiling, so that what would take long is refused, and on every machine alike.
class Budget {
 public:
  void spend(size_t steps) {
    spent_ += static_cast<int64_t>(steps);
    if (spent_ > kMaxCompileSteps) {
      throw Error("it is too complex: the request takes more than {} steps to compile", kMaxCompileSteps);
    }
  }

 private:
  int64_t spent_ = 0;
};

inline void check_schemas_of_value(size_t count) {
  if (count > kMaxSchemasOfValue) throw Error("more than {} schemas apply to one value", kMaxSchemasOfValue);
}

}  // namespace moraine::grammar

#pragma once

#include <cstdint>
#include <vector>

#include "text/tokenizer/regex/syntax.h"

namespace moraine::tokenization {

struct Instruction {
  enum class Op : uint8_t {
    run,           // takes `min` to `max` characters of its class, and gives them back one by one
    fork,          // goes on if the next character is of its class, and else, or later, to `target`
    jump,          // to `target`
    back,          // by `min` characters
    search_start,  // fails anywhere else
    // These three try what follows them, up to its own `accept`, and then go to `target`.
    atomic,
    look,
    look_not,
    accept,
  };

  static constexpr int kNoClass = -1;

  Op op;
  int target = 0;
  int class_index = kNoClass;
  int min = 0;
  int max = 0;
};

// A regular expression for a backtracking matcher.
struct Program {
  // Throws on what it cannot express.
  explicit Program(const Syntax& syntax);

  std::vector<Instruction> instructions;
  std::vector<CharClass> classes;
  int first_class = Instruction::kNoClass;  // of the character that every match starts with

  // A pattern such as \s+$, if it fails from the start of a run, fails from anywhere within it.
  bool skips_failed_runs = false;
};

}  // namespace moraine::tokenization

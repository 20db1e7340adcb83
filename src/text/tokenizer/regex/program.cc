#include "text/tokenizer/regex/program.h"

#include <algorithm>
#include <map>
#include <span>

#include "base/error.h"
#include "text/tokenizer/limits.h"

namespace moraine::tokenization {
namespace {

// How many characters a part of a pattern takes.
struct Width {
  int64_t min = 0;
  int64_t max = 0;
};

Width width_of(const Syntax& syntax) {
  using enum Syntax::Kind;
  Width width;
  if (syntax.kind == chars) return {1, 1};
  if (syntax.kind == choice || syntax.kind == atomic) {
    width.min = Syntax::kUnbounded;
    for (const Syntax& part : syntax.parts) {
      const Width other = width_of(part);
      width = {std::min(width.min, other.min), std::max(width.max, other.max)};
    }
  } else if (syntax.kind == sequence || syntax.kind == repeat) {
    for (const Syntax& part : syntax.parts) {
      const Width more = width_of(part);
      width = {width.min + more.min * syntax.min, width.max + more.max * syntax.max};
    }
  }
  return {std::min<int64_t>(width.min, Syntax::kUnbounded), std::min<int64_t>(width.max, Syntax::kUnbounded)};
}

// All that a match can start with, unless it is empty.
CharSet first_chars(const Syntax& syntax) {
  CharSet chars = syntax.chars;
  if (width_of(syntax).max == 0) return chars;
  for (const Syntax& part : syntax.parts) {
    std::ranges::copy(first_chars(part), std::back_inserter(chars));
    if (syntax.kind == Syntax::Kind::sequence && width_of(part).min > 0) break;
  }
  return grammar::normalized(chars);
}

// Without the groups that hold it alone.
const Syntax& ungrouped(const Syntax& syntax) {
  const bool is_group = syntax.kind == Syntax::Kind::choice || syntax.kind == Syntax::Kind::sequence;
  return is_group && syntax.parts.size() == 1 ? ungrouped(syntax.parts[0]) : syntax;
}

class PatternCompiler {
 public:
  using Op = Instruction::Op;

  explicit PatternCompiler(Program& program) : program_(program) {}

  void compile(const Syntax& syntax) {
    using enum Syntax::Kind;
    switch (syntax.kind) {
      case sequence:
        for (const Syntax& part : syntax.parts) compile(part);
        break;
      case choice: compile_alternatives(syntax.parts, false); break;
      case chars: emit_run(syntax, 1, 1); break;
      case repeat: compile_repeat(syntax); break;
      case atomic: compile_enclosed(Op::atomic, syntax, false); break;
      case ahead: compile_enclosed(Op::look, syntax, false); break;
      case not_ahead: compile_enclosed(Op::look_not, syntax, false); break;
      case behind: compile_enclosed(Op::look, syntax, true); break;
      case not_behind: compile_enclosed(Op::look_not, syntax, true); break;
      case search_start: emit({Op::search_start}); break;
    }
  }

  int emit(Instruction instruction) {
    if (program_.instructions.size() == kMaxPatternInstructions) {
      throw Error("it has more than {} parts once its groups are repeated", kMaxPatternInstructions);
    }
    program_.instructions.push_back(instruction);
    return next() - 1;
  }

  // The index of the class of its first character, if it must have one.
  int first_class(const Syntax& syntax) {
    const auto [entry, is_new] = class_indices_.try_emplace(&ungrouped(syntax), Instruction::kNoClass);
    if (is_new && width_of(syntax).min > 0) {
      entry->second = static_cast<int>(program_.classes.size());
      program_.classes.emplace_back(first_chars(syntax));
    }
    return entry->second;
  }

 private:
  int next() const { return static_cast<int>(program_.instructions.size()); }
  void aim_here(int instruction) { program_.instructions[instruction].target = next(); }

  void emit_run(const Syntax& chars, int min, int max) {
    emit({.op = Op::run, .class_index = first_class(chars), .min = min, .max = max});
  }

  void compile_alternatives(std::span<const Syntax> alternatives, bool looks_behind) {
    std::vector<int> exits;
    for (const Syntax& alternative : alternatives) {
      const bool is_last = &alternative == &alternatives.back();
      const int guard = looks_behind ? Instruction::kNoClass : first_class(alternative);
      const int fork = is_last ? 0 : emit({.op = Op::fork, .class_index = guard});
      if (looks_behind) {
        const Width width = width_of(alternative);
        if (width.min != width.max) {
          throw Error("it uses a lookbehind of no fixed length, which is not supported");
        }
        emit({.op = Op::back, .min = static_cast<int>(width.min)});
      }
      compile(alternative);
      if (is_last) break;
      exits.push_back(emit({Op::jump}));
      aim_here(fork);
    }
    for (const int exit : exits) aim_here(exit);
  }

  void compile_enclosed(Op op, const Syntax& syntax, bool looks_behind) {
    const int start = emit({op});
    compile_alternatives(syntax.parts, looks_behind);
    emit({Op::accept});
    aim_here(start);
  }

  void compile_repeat(const Syntax& repeat) {
    const Syntax& body = ungrouped(repeat.parts[0]);
    if (body.kind == Syntax::Kind::chars && !repeat.is_lazy) {
      emit_run(body, repeat.min, repeat.max);
      return;
    }
    // Engines differ in when they leave such a loop.
    if (repeat.max > 1 && width_of(body).min == 0) {
      throw Error("it uses a repeat of what may be empty, which is not supported");
    }
    for (int i = 0; i < repeat.min; ++i) compile(body);
    const bool loops = repeat.max == Syntax::kUnbounded;
    std::vector<int> exits;
    for (int i = 0; i < (loops ? 1 : repeat.max - repeat.min); ++i) {
      const int fork = emit({Op::fork});
      exits.push_back(repeat.is_lazy ? emit({Op::jump}) : fork);
      if (repeat.is_lazy) aim_here(fork);
      compile(body);
      if (loops) emit({.op = Op::jump, .target = fork});
    }
    for (const int exit : exits) aim_here(exit);
  }

  Program& program_;
  std::map<const Syntax*, int> class_indices_;  // so that the copies of a repeated group share them
};

}  // namespace

Program::Program(const Syntax& syntax) {
  PatternCompiler compiler(*this);
  compiler.compile(syntax);
  compiler.emit({Instruction::Op::accept});
  first_class = compiler.first_class(syntax);
  skips_failed_runs = instructions[0].op == Instruction::Op::run && instructions[0].max == Syntax::kUnbounded;
}

}  // namespace moraine::tokenization

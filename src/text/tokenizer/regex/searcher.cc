#include "text/tokenizer/regex/searcher.h"

#include "base/error.h"
#include "text/tokenizer/limits.h"
#include "text/tokenizer/utf8.h"

namespace moraine::tokenization {

Searcher::Searcher(size_t text_bytes)
    : steps_left_(kMaxSearchSteps + kMaxSearchStepsPerByte * static_cast<int64_t>(text_bytes)) {}

std::optional<Searcher::Match> Searcher::find(const Program& program, std::string_view text, size_t from) {
  program_ = &program;
  text_ = text;
  search_start_ = from;
  for (size_t begin = from;; begin += first_code_point(text.substr(begin)).num_bytes) {
    while (begin < text.size() && !may_start(program.first_class, begin)) {
      begin += first_code_point(text.substr(begin)).num_bytes;
    }
    if (Thread thread{0, begin}; match(thread)) return Match{begin, thread.position};
    if (program.skips_failed_runs) begin = scan(program.instructions[0], begin, Syntax::kUnbounded).end;
    if (begin == text.size()) return std::nullopt;
  }
}

// Up to the next `accept`. What it could have tried instead is forgotten.
bool Searcher::match(Thread& thread) {
  const size_t num_outer = alternatives_.size();
  while (program_->instructions[thread.instruction].op != Instruction::Op::accept) {
    if (--steps_left_ < 0) {
      throw Error("it passes the limit of {} steps and {} for each byte", kMaxSearchSteps,
                  kMaxSearchStepsPerByte);
    }
    if (step(thread)) continue;
    if (alternatives_.size() == num_outer) return false;
    thread = backtrack();
  }
  alternatives_.resize(num_outer);
  return true;
}

inline bool Searcher::step(Thread& thread) {
  using enum Instruction::Op;
  const Instruction& instruction = program_->instructions[thread.instruction++];
  switch (instruction.op) {
    case run: return take_run(instruction, thread);
    case fork:
      if (may_start(instruction.class_index, thread.position)) {
        remember({instruction.target, thread.position}, thread.position);
      } else {
        thread.instruction = instruction.target;
      }
      return true;
    case jump: thread.instruction = instruction.target; return true;
    case back:
      for (int i = 0; i < instruction.min; ++i, --steps_left_) {
        if (thread.position == 0) return false;
        thread.position = previous_character(text_, thread.position);
      }
      return true;
    case search_start: return thread.position == search_start_;
    default: {
      Thread inner = thread;
      const bool matches = match(inner);
      thread = {instruction.target, instruction.op == atomic ? inner.position : thread.position};
      return matches != (instruction.op == look_not);
    }
  }
}

inline bool Searcher::may_start(int class_index, size_t position) const {
  if (class_index == Instruction::kNoClass) return true;
  return position < text_.size() &&
         program_->classes[class_index].contains(first_code_point(text_.substr(position)).value);
}

inline bool Searcher::take_run(const Instruction& instruction, Thread& thread) {
  const Run required = scan(instruction, thread.position, instruction.min);
  if (required.count < instruction.min) return false;
  thread.position = scan(instruction, required.end, instruction.max - instruction.min).end;
  if (thread.position > required.end) {
    remember({thread.instruction, previous_character(text_, thread.position)}, required.end);
  }
  return true;
}

inline Searcher::Run Searcher::scan(const Instruction& instruction, size_t position, int max_count) {
  const CharClass& chars = program_->classes[instruction.class_index];
  int count = 0;
  for (; count < max_count && position < text_.size(); ++count) {
    const auto [code_point, num_bytes] = first_code_point(text_.substr(position));
    if (!chars.contains(code_point)) break;
    position += num_bytes;
  }
  steps_left_ -= count;
  return {position, count};
}

inline void Searcher::remember(Thread thread, size_t earliest) {
  if (alternatives_.size() == kMaxSearchAlternatives) {
    throw Error("it passes the limit of {} open alternatives", kMaxSearchAlternatives);
  }
  alternatives_.push_back({thread, earliest});
}

inline Searcher::Thread Searcher::backtrack() {
  Alternative& latest = alternatives_.back();
  const Thread thread = latest.thread;
  if (thread.position == latest.earliest) {
    alternatives_.pop_back();
  } else {
    latest.thread.position = previous_character(text_, thread.position);
  }
  return thread;
}

}  // namespace moraine::tokenization

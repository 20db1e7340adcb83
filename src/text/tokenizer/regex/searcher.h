#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "text/tokenizer/regex/program.h"

namespace moraine::tokenization {

// Makes all the searches that one text needs, within one number of steps. Each character that is read counts,
// which the limits of Oniguruma and PCRE2 leave out, so no pattern can take more than linear time.
class Searcher {
 public:
  struct Match {
    size_t begin;
    size_t end;
  };

  explicit Searcher(size_t text_bytes);

  // The first match in `text`, which is UTF-8, from `from` on. Throws once the steps are spent.
  std::optional<Match> find(const Program& program, std::string_view text, size_t from);

 private:
  // A place in the program and in the text.
  struct Thread {
    int instruction;
    size_t position;
  };

  // Where to go on after a failure: at `thread`, and then a character sooner each time, down to `earliest`.
  struct Alternative {
    Thread thread;
    size_t earliest;
  };

  // Characters of one class.
  struct Run {
    size_t end;
    int count;
  };

  bool match(Thread& thread);
  bool step(Thread& thread);
  bool may_start(int class_index, size_t position) const;
  bool take_run(const Instruction& instruction, Thread& thread);
  Run scan(const Instruction& instruction, size_t position, int max_count);
  void remember(Thread thread, size_t earliest);
  Thread backtrack();

  int64_t steps_left_;
  std::vector<Alternative> alternatives_;
  const Program* program_ = nullptr;
  std::string_view text_;
  size_t search_start_ = 0;
};

}  // namespace moraine::tokenization

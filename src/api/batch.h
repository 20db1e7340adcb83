#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>

#include "api/served_model.h"

namespace moraine {

// Of the lines that have been answered.
struct BatchSummary {
  int num_requests = 0;
  int num_failed = 0;
  int64_t num_bytes = 0;  // of their replies

  bool has_answer() const { return num_failed < num_requests; }

  void add(std::string_view reply, bool failed) {
    ++num_requests;
    num_failed += failed ? 1 : 0;
    num_bytes += std::ssize(reply);
  }
};

// Answers OpenAI batch JSON Lines, `concurrency` at a time, showing progress. `write` gets one line for each
// line of `input` that is not blank, in the same order, as soon as it and all before it are done. It goes on
// after those of `earlier`, and counts them too.
BatchSummary answer_batch(ServedModel& model, std::string_view input, int concurrency,
                          const std::function<void(std::string_view reply, bool failed)>& write,
                          BatchSummary earlier = {});

// Nothing unless all of `file` is batch output, of which the last line may be cut off.
std::optional<BatchSummary> survey_replies(std::istream& file);

// Reads what an interrupted run wrote, but for a last line that is cut off. Throws unless the others answer
// the first lines of `input`.
BatchSummary count_replies(std::string_view input, std::istream& replies);

// The number of the first line that is left once `num_requests` are answered.
int next_line_number(std::string_view input, int num_requests);

// The same for inputs that differ only in line ends and blank lines.
std::string batch_digest(std::string_view input);

}  // namespace moraine

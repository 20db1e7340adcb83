#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "platform/dispatch_rule.h"
#include "platform/remarks.h"
#include "platform/step_shape.h"

// The batch sizes at which graphs are captured. A size counts tokens unless it says otherwise.
namespace moraine {

// With neither list, vLLM's default list is wanted.
struct WantedSizes {
  std::vector<int> tokens;
  std::optional<std::vector<int>> requests;  // an empty list means 1 and max_num_seqs
  std::optional<int> max_tokens;             // no size is larger, and the default list goes up to it
};

// Aligned, ascending, and without those that no step or no graph can hold.
std::vector<int> capturable_sizes(const WantedSizes& wanted, const StepShape& shape, const DispatchRule& rule,
                                  Remarks& remarks);

// At most `count` of the ascending `sizes`, evenly spaced, with both ends. One is the largest.
std::vector<int> thin_sizes(std::span<const int> sizes, int count);

// What padding to the next size costs, over the decode steps of 1 to `max_requests` requests.
struct DecodePadding {
  int max_requests = 0;  // the most that a graph holds, up to max_num_seqs
  int max_tokens = 0;    // of padding in one step
  double share = 0;      // of all their rows
};

DecodePadding decode_padding(std::span<const int> sizes, const StepShape& shape);

// "1, 2, 4", or for a long list "1, 2, 4, 8 ... 248, 256 (35 sizes)".
std::string describe_sizes(std::span<const int> sizes);

}  // namespace moraine

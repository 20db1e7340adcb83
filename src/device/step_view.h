#pragma once

#include <cstddef>
#include <cstdint>

// A step as an accelerator's kernels read it. Every pointer is to the device's memory.
namespace moraine {

// A token to draw from a row of logits, by the rules of SamplingParams.
struct DrawRequest {
  double uniform = 0;  // in [0, 1)
  int row = 0;
  float temperature = 0;
  float min_p = 0;
  float top_p = 1;
  int top_k = 0;
};

struct StepToken {
  int id;
  int position;
  int sequence;
};

struct StepSequence {
  int first_row;
  int num_rows;
  int state_is_overwritten;  // by another sequence of the step
};

// As BlockTables and Binding have them.
struct TablesView {
  const int* slots;
  const int* blocks;
  const int* starts;
};

struct InputView {
  const std::byte* data;  // or null
  int64_t row_bytes;
  const int* row_of_token;  // or null
};

// It has an address that never changes, so the arrays may move as they grow, and no captured graph notices.
struct StepView {
  static constexpr int kMaxCacheGroups = 8;
  static constexpr int kMaxInputs = 8;

  int num_tokens;
  int num_outputs;
  int num_sequences;
  const StepToken* tokens;
  const StepSequence* sequences;
  const int* output_rows;
  const DrawRequest* draws;
  TablesView caches[kMaxCacheGroups];
  InputView inputs[kMaxInputs];
};

}  // namespace moraine

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "api/task.h"

namespace moraine {

// A stretch of one choice's output, from one step up to the whole of it.
struct Delta {
  int choice = 0;      // an index into Task::choices
  bool first = false;  // of its choice
  std::string text;
  Output output;

  // What ended the choice, unless that was its length or the model's end-of-sequence token.
  std::optional<std::string> stop_string;
  std::optional<Token> stop_token;

  // Adds what came next in the same choice.
  void append(Delta next);
};

// "stop", "length" or "error"
const char* to_string(FinishReason reason);

// Turns the outputs of one choice into deltas, and ends it at a stop string.
class DeltaDecoder {
 public:
  // Without a tokenizer the deltas have no text.
  DeltaDecoder(const Tokenizer* tokenizer, const Task& task, int choice);

  Delta decode(Output output);

 private:
  void add_text(Delta& delta);

  int choice_;
  std::vector<Token> eos_tokens_;
  bool include_stop_token_;
  std::optional<TextStream> text_;
  bool first_ = true;
};

}  // namespace moraine

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "api/task.h"
#include "base/json_fwd.h"

namespace moraine {

// A stretch of one choice's output, from one step up to the whole of it.
struct Delta {
  int choice = 0;      // an index into Task::choices
  bool first = false;  // of its choice
  std::string text;
  MessageParts parts;  // what the text means, if the task is a message
  Output output;

  // What ended the choice, unless that was its length or the model's end-of-sequence token.
  std::optional<std::string> stop_string;
  std::optional<Token> stop_token;

  bool awaits_tools = false;  // the model ended the choice, and all its calls are whole

  // Adds what came next in the same choice.
  void append(Delta next);
};

// "stop", "length" or "error"
const char* to_string(FinishReason reason);

// As llama.cpp's "prompt_progress".
Json describe_progress(const PromptProgress& progress);

// Turns the outputs of one choice into deltas, and ends it at a stop string.
class DeltaDecoder {
 public:
  // `text` has the options of the task. Without it the deltas have no text.
  DeltaDecoder(const std::optional<TextStream>& text, const Task& task, int choice);

  Delta decode(Output output);

 private:
  void add_text(Delta& delta);
  void add_parts(Delta& delta);

  int choice_;
  std::vector<Token> eos_tokens_;
  bool include_stop_token_;
  std::optional<TextStream> text_;
  std::optional<OutputParser> parser_;
  CallIdStyle call_ids_ = CallIdStyle::any;
  bool first_ = true;
};

}  // namespace moraine

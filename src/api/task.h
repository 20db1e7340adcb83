#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/request.h"
#include "text/output_parser.h"
#include "text/text_stream.h"

namespace moraine {

struct Prompt {
  std::vector<Token> tokens;
  std::optional<std::string> text;  // as the client or the chat template wrote it, unless ids were sent
  std::vector<PlacedImage> images;
};

// What a request asks the model for, whichever protocol it came in.
struct Task {
  std::vector<Request> choices;  // those of the first prompt, then those of the second, ...
  TextStreamOptions text;
  std::optional<OutputRules> message;  // how to read the text, if it is an assistant's message
  std::vector<Token> eos_tokens;       // the stop tokens that are the model's own
  bool stream = false;
  bool streams_progress = false;  // through each prompt
};

}  // namespace moraine

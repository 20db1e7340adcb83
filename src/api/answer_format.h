#pragma once

#include <functional>
#include <optional>
#include <string>

#include "api/fields.h"

namespace moraine {

namespace grammar {
class AnswerGrammar;
}

// The form that a request prescribes for the text of its answer. It borrows from the request.
struct AnswerFormat {
  std::string field;  // that prescribes it
  std::function<void(grammar::AnswerGrammar&)> allow_in;
};

// From "response_format", vLLM's "structured_outputs", or its older "guided_" fields.
std::optional<AnswerFormat> read_answer_format(const Fields& request);

}  // namespace moraine

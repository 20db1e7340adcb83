#pragma once

#include <optional>
#include <string>

#include "api/fields.h"

namespace moraine {

namespace grammar {
class AnswerGrammar;
}

// The form that a request prescribes for the text of its answer. It borrows from the request.
struct AnswerFormat {
  enum class Kind { json, regex, choice, vllm_grammar, llama_cpp_grammar };

  void allow_in(grammar::AnswerGrammar& answer) const;

  std::string field;  // that prescribes it
  Kind kind;
  const Json* value;  // vLLM also takes a schema as a string
};

// From the field that any protocol or server has for it. Several must say the same.
std::optional<AnswerFormat> read_answer_format(const Fields& request);

}  // namespace moraine

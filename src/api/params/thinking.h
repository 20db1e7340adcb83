#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "api/fields.h"
#include "api/served_model.h"

namespace moraine {

// What a chat asks of the model's reasoning, in the words of whichever protocol or server.
struct Thinking {
  std::optional<bool> is_on;  // otherwise the template's default holds
  const Json* effort = nullptr;
  std::optional<int> budget;  // in tokens; 0 if it is off
  std::string budget_field;   // of the request, that sets it
  std::string hiding_field;   // that leaves it out of the reply, if one does
};

// It borrows from the request. --default-chat-template-kwargs decides what that leaves open.
Thinking read_thinking(const ServedModel& model, const Fields& request);

// What tells the template of it, and the default variables that do not say otherwise.
Json default_variables(const ServedModel& model, const Fields& request);

// For a field that takes knowing where the reasoning is.
[[noreturn]] void reject_unread_reasoning(const Fields& request, std::string_view field);

}  // namespace moraine

#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "text/chat_dialect.h"
#include "text/output/formats.h"

namespace moraine {

// What a chat template shows of how its model writes.
struct ShownFormats {
  OutputFormat output;

  // Whether the model has a way of its own to write these, which no parser reads.
  bool has_unread_calls = false;
  bool has_unread_reasoning = false;

  bool has_thinking_switch = false;  // the prompt depends on thinking_variables()
  std::string_view no_effort;  // the `reasoning_effort` for not thinking, unless it refuses all of those

  std::vector<std::string_view>
      efforts;  // the usual levels of `reasoning_effort` that it takes, lowest first

  std::shared_ptr<const ReasoningFormat> own_reasoning;  // markers that no named parser has

  // The nearest of `efforts` to a usual level, and the higher of two. Any other word stays as it is.
  std::string_view nearest_effort(std::string_view effort) const;
};

// The variables by which templates are told to let their model think, or not to.
Json thinking_variables(bool thinks);

// Renders messages that are in the template's dialect, or throws an Error.
using VariableRenderer =
    std::function<std::string(const Json& messages, const Json& tools, const Json& variables)>;

// A template writes earlier turns as its model writes new ones. So a format counts if its parser reads back
// the calls of a small conversation. Only where the template writes none do the markers in its `source`
// decide.
ShownFormats probe_formats(const VariableRenderer& render, const ChatDialect& dialect,
                           std::string_view source);

}  // namespace moraine

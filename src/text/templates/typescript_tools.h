#pragma once

#include <optional>
#include <string>

#include "base/json_fwd.h"

namespace moraine {

// The tools as Kimi-K2.5 was trained to see them, which its tokenizer's Python gives the template as
// `tools_ts_str`. Nothing if a schema has no such form: the template then shows the JSON.
std::optional<std::string> typescript_tools(const Json& tools);

}  // namespace moraine

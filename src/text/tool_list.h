#pragma once

#include <string>
#include <string_view>

#include "base/json_fwd.h"
#include "text/output/formats.h"

namespace moraine {

// Tells a model of its tools and how to call them, where its chat template does not. Of the format's
// spellings, it shows the one that the template uses for earlier calls.
std::string list_tools(const Json& tools, const ToolFormat& format, std::string_view template_source);

// An earlier call, for a template that has no place for one. It is in the format if that has JSON arguments,
// and otherwise in plain JSON.
std::string spell_call(std::string_view name, const Json& arguments, const ToolFormat& format);

}  // namespace moraine

#include "text/tool_list.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/json.h"
#include "text/jinja/template.h"
#include "text/output/text_cursor.h"

namespace moraine {
namespace {

std::string example_arguments(const ToolFormat& format) {
  if (!format.quote.empty()) return fmt::format("{{PARAMETER:{0}TEXT{0},PARAMETER:NUMBER}}", format.quote);
  if (format.before_key.empty()) return R"({"PARAMETER": VALUE})";
  return fmt::format("{}PARAMETER{}{}VALUE{}\n", format.before_key[0], format.after_key[0],
                     format.before_value.empty() ? "" : format.before_value[0], format.after_value[0]);
}

std::string call_in(const ToolFormat& format, const CallSpelling& spelling, std::string_view name,
                    std::string_view arguments) {
  return fmt::format("{}{}{}{}{}{}{}", spelling.opener, spelling.before_name, name,
                     format.ids == CallIdStyle::numbered_name ? ":0" : "", spelling.after_name, arguments,
                     trim_end(spelling.end));
}

std::string example_call(const ToolFormat& format, std::string_view template_source) {
  const auto used = std::ranges::find_if(format.spellings, [&](const CallSpelling& one) {
    return template_source.find(trim_end(trim_start(one.after_name))) != std::string_view::npos;
  });
  const CallSpelling& spelling = used != format.spellings.end() ? *used : format.spellings.front();
  return call_in(format, spelling, "NAME", example_arguments(format));
}

}  // namespace

std::string list_tools(const Json& tools, const ToolFormat& format, std::string_view template_source) {
  std::string text = "## Tools\nYou can call these tools:\n";
  for (const Json& tool : tools) {
    text += "\n" + jinja::tojson(tool.contains("function") ? tool["function"] : tool);
  }
  return text + "\n\nTo call one, write exactly this form:\n" + example_call(format, template_source);
}

std::string spell_call(std::string_view name, const Json& arguments, const ToolFormat& format) {
  const bool takes_json = !format.is_harmony && format.quote.empty() && format.before_key.empty();
  const ToolFormat& used = takes_json ? format : plain_tool_format();
  return call_in(used, used.spellings.front(), name, jinja::tojson(arguments));
}

}  // namespace moraine

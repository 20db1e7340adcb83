#include "api/anthropic/tools.h"

#include "api/anthropic/client_tools.h"
#include "api/translation/signature.h"

namespace moraine::anthropic {
namespace {

std::string type_of_tool(const Fields& tool) { return tool.string("type").value_or("custom"); }

std::optional<std::string> with_examples(std::optional<std::string> description, const Fields& tool) {
  for (const Fields& example : tool.children("input_examples")) {
    if (!description) description.emplace();
    description->append("\nExample input: ").append(to_text(example.json()));
  }
  return description;
}

void offer_client_tool(const Fields& tool, const std::string& name, const ClientTool& known,
                       ChatRequest& chat) {
  std::string description(known.description);
  Json parameters = parameters_of_signature(known.signature);
  description += describe_screen(tool, "display_width_px", "display_height_px");
  if (const std::optional<int> seconds = tool.integer("max_wait_seconds", 0)) {
    description += fmt::format(" A wait lasts at most {} seconds.", *seconds);
  }
  if (tool.boolean("enable_zoom").value_or(false) && known.name.starts_with("computer_")) {
    description += " zoom shows a region [left, top, right, bottom], enlarged.";
    parameters["properties"]["action"]["enum"].push_back("zoom");
    parameters["properties"].update(parameters_of_signature("region:integer[]")["properties"]);
  }
  chat.add_tool(tool, name, with_examples(description, tool), &parameters);
}

void offer_toolset(const Fields& toolset, const std::string& name, ChatRequest& chat) {
  const std::optional<Fields> configs = toolset.object("configs");
  for (const ClientTool& member : members_of_toolset(type_of_tool(toolset))) {
    const std::optional<Fields> config = configs ? configs->object(member.name) : std::nullopt;
    if (!(config ? config->boolean("enabled") : std::nullopt).value_or(member.is_on_by_default)) continue;
    offer_client_tool(toolset, qualified_name(name, std::string(member.name)), member, chat);
  }
}

void read_tool_choice(const Fields& choice, ChatRequest& chat) {
  const std::string type = choice.required_string("type");
  if (type == "tool") {
    chat.force_tool(choice.required_string("name"));
  } else if (type == "auto" || type == "any" || type == "none") {
    chat.set("tool_choice", type == "any" ? "required" : type, choice.path());
  } else {
    choice.reject("type", R"("auto", "any", "tool" or "none")", type);
  }
  if (choice.boolean("disable_parallel_tool_use").value_or(false)) {
    chat.set("parallel_tool_calls", false, choice.path_of("disable_parallel_tool_use"));
  }
}

}  // namespace

std::string define_tool(const Fields& tool, ToolRoster& roster) {
  const std::string type = type_of_tool(tool);
  std::string name = type == "custom" ? tool.required_string("name")
                                      : tool.string("name").value_or(type.substr(0, type.find("_2")));
  if (!members_of_toolset(type).empty()) name = type.substr(0, type.find('_'));
  roster.define({name, tool});
  return name;
}

Toolsets offer_tools(const Fields& request, const ToolRoster& roster, ChatRequest& chat) {
  Toolsets toolsets;
  for (const auto& [name, tool, group] : roster.offered()) {
    const std::string type = is_for_the_model(tool) ? type_of_tool(tool) : "";
    if (type == "custom") {
      chat.add_tool(tool, name, with_examples(tool.string("description"), tool),
                    &tool.required_object("input_schema").json());
    } else if (const ClientTool* known = find_client_tool(type)) {
      offer_client_tool(tool, name, *known, chat);
    } else if (!members_of_toolset(type).empty()) {
      offer_toolset(tool, name, chat);
      toolsets.insert(name);
    } else {
      chat.skip_tool(tool);
    }
  }
  if (const std::optional<Fields> choice = request.object("tool_choice")) read_tool_choice(*choice, chat);
  return toolsets;
}

}  // namespace moraine::anthropic

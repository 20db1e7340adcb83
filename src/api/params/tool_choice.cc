#include "api/params/tool_choice.h"

#include <fmt/core.h>

#include <set>

#include "base/json.h"

namespace moraine {
namespace {

constexpr std::string_view kToolChoices =
    R"("none", "auto", "required", or an object whose "type" is "function" or "allowed_tools")";

// A reply has no form for the call of any other kind, such as "custom".
void require_function(const Json& tool, size_t index) {
  if (!tool.is_object() || tool.contains("function")) return;
  const Fields fields(tool, fmt::format("tools[{}]", index));
  const Json* type = fields.find("type");
  if (type == nullptr || *type == "function" || (*type != "custom" && fields.has("name"))) return;
  fields.reject("type", R"("function" (/v1/responses also takes "custom"))", *type);
}

// What else is in "tools" is the template's business.
std::vector<ToolChoice::Function> declared_functions(const Fields& request) {
  const Json* tools = request.find("tools");
  std::vector<ToolChoice::Function> functions;
  for (size_t i = 0; tools != nullptr && tools->is_array() && i < tools->size(); ++i) {
    require_function((*tools)[i], i);
    const bool is_wrapped = (*tools)[i].contains("function");
    const Json& function = is_wrapped ? (*tools)[i]["function"] : (*tools)[i];
    if (!function.contains("name") || !function["name"].is_string()) continue;
    const std::string field = fmt::format("tools[{}]{}", i, is_wrapped ? ".function" : "");
    const Fields fields(function, field);
    const Json* parameters = fields.find(fields.has("parameters") ? "parameters" : "input_schema");
    functions.push_back({function["name"], field, parameters, fields.boolean("strict").value_or(false)});
  }
  return functions;
}

std::string function_named_by(const Fields& reference) {
  const std::optional<Fields> function = reference.object("function");
  const std::optional<std::string> name = function ? function->string("name") : std::nullopt;
  if (!name) reference.reject("function.name", "is required");
  return *name;
}

void narrow(ToolChoice& choice, const Fields& request, std::set<std::string> names) {
  std::erase_if(choice.functions, [&](const ToolChoice::Function& one) { return !names.contains(one.name); });
  for (const ToolChoice::Function& function : choice.functions) names.erase(function.name);
  if (!names.empty()) {
    request.reject("tool_choice", fmt::format(R"(names "{:.100}", which is not in "tools")", *names.begin()));
  }
  choice.is_narrowed = true;
}

void read_allowed_tools(ToolChoice& choice, const Fields& request, const Fields& given) {
  const std::optional<Fields> allowed = given.object("allowed_tools");
  if (!allowed) given.reject("allowed_tools", "is required");
  const std::string mode = allowed->string("mode").value_or("auto");
  if (mode != "auto" && mode != "required") allowed->reject("mode", R"("auto" or "required")", mode);
  choice.is_forced = mode == "required";

  const Json* tools = allowed->find("tools");
  if (tools == nullptr || !tools->is_array() || !std::ranges::all_of(*tools, &Json::is_object)) {
    allowed->reject("tools", "must be a list of objects");
  }
  std::set<std::string> names;
  for (const Json& tool : *tools) {
    names.insert(function_named_by(Fields(tool, "tool_choice.allowed_tools.tools")));
  }
  narrow(choice, request, std::move(names));
}

}  // namespace

ToolChoice read_tool_choice(const Fields& request) {
  ToolChoice choice{.functions = declared_functions(request),
                    .allows_several = request.boolean("parallel_tool_calls").value_or(true)};
  const Json* given = request.find("tool_choice");
  if (given == nullptr || *given == "auto") return choice;
  if (*given == "none") return {};

  const auto type = given->is_object() ? request.object("tool_choice")->string("type") : std::nullopt;
  if (*given == "required") {
    choice.is_forced = true;
  } else if (type == "function") {
    narrow(choice, request, {function_named_by(*request.object("tool_choice"))});
    choice.is_forced = true;
    choice.allows_several = false;
  } else if (type == "allowed_tools") {
    read_allowed_tools(choice, request, *request.object("tool_choice"));
  } else {
    request.reject("tool_choice", kToolChoices, *given);
  }
  if (choice.is_forced && choice.functions.empty()) {
    request.reject("tool_choice", R"(forces a call, and there is no function in "tools" to call)");
  }
  return choice;
}

}  // namespace moraine

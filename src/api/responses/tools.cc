#include "api/responses/tools.h"

#include <set>
#include <utility>

#include "api/request_limits.h"
#include "base/error.h"
#include "text/grammar/lark.h"

namespace moraine::responses {
namespace {

// Codex ends the namespace of an MCP server with the separator.
std::string qualified(const std::string& name_space, const std::string& name) {
  return name_space + (name_space.empty() || name_space.ends_with("__") ? "" : "__") + name;
}

std::optional<std::string> paragraphs(const std::optional<std::string>& first,
                                      const std::optional<std::string>& second) {
  if (first.value_or("").empty()) return second;
  return second ? *first + "\n\n" + *second : first;
}

Json parameters_with(const Json& input) {
  return {{"type", "object"}, {"properties", {{kCustomInput, input}}}, {"required", {kCustomInput}}};
}

std::optional<Fields> grammar_of(const Fields& tool) {
  std::optional<Fields> format = tool.object("format");
  if (!format || format->string("type") == "text") return std::nullopt;
  const std::string type = format->required_string("type");
  if (type != "grammar") format->reject("type", R"("text" or "grammar")", type);
  return format;
}

Json schema_of_grammar(const Fields& format) {
  const std::string syntax = format.required_string("syntax");
  const std::string definition = format.required_string("definition");
  if (syntax != "lark" && syntax != "regex") format.reject("syntax", R"("lark" or "regex")", syntax);
  try {
    return syntax == "lark" ? grammar::schema_of_lark(definition) : grammar::schema_of_regex(definition);
  } catch (const Error& error) {
    format.reject("definition", fmt::format("cannot be enforced: {}", error.what()));
  }
}

class ToolReader {
 public:
  explicit ToolReader(ChatRequest& chat) : chat_(chat) {}

  void read_choice(const Fields& request) {
    const Json* given = request.find("tool_choice");
    if (given == nullptr) return;
    if (given->is_string()) return chat_.set("tool_choice", *given, "tool_choice");
    const Fields choice = request.required_object("tool_choice");
    const std::string type = choice.required_string("type");
    if (type == "function" || type == "custom") return chat_.force_tool(function_name(choice));
    if (type != "allowed_tools") choice.reject("type", R"("function", "custom" or "allowed_tools")", type);

    chat_.set("tool_choice", choice.string("mode").value_or("auto"), choice.path_of("mode"));
    allowed_.emplace();
    for (const Fields& tool : choice.children("tools")) {
      if (tool.has("name")) allowed_->insert(function_name(tool));
    }
  }

  Toolbox read_list(const Fields& request) && {
    for (const Fields& tool : request.children("tools")) {
      const size_t num_before = toolbox_.by_function.size();
      if (tool.string("type") == "namespace" && tool.differs("tools", "[]")) {
        read_namespace(tool);
      } else {
        read(tool, "");
      }
      if (toolbox_.by_function.size() > num_before) toolbox_.declarations.push_back(tool.json());
    }
    return std::move(toolbox_);
  }

 private:
  void read_namespace(const Fields& tool) {
    constexpr size_t kMaxNameBytes = 256;  // as each of its tools repeats it
    const std::string name = tool.required_string("name");
    if (name.size() > kMaxNameBytes) {
      tool.reject("name", fmt::format("may have at most {} bytes", kMaxNameBytes));
    }
    preface_ = tool.string("description");
    for (const Fields& member : tool.children("tools")) read(member, name);
    preface_.reset();
  }

  void read(const Fields& tool, const std::string& name_space) {
    const std::string type = tool.required_string("type");
    if ((type != "function" && type != "custom") || !is_for_the_model(tool)) return chat_.skip_tool(tool);
    const ToolIdentity identity{tool.required_string("name"), name_space, type == "custom"};
    const std::string name = qualified(name_space, identity.name);
    if (allowed_ && !allowed_->contains(name) && !allowed_->contains(name_space)) return;
    if (!toolbox_.by_function.emplace(name, identity).second) {
      tool.reject("name", "is that of an earlier tool");
    }

    const std::optional<std::string> description =
        paragraphs(std::exchange(preface_, std::nullopt), tool.string("description"));
    if (identity.is_custom) return add_custom(tool, name, description);
    const std::optional<Fields> parameters = tool.object("parameters");
    chat_.add_tool(tool, name, description, parameters ? &parameters->json() : nullptr);
  }

  // The model is shown the grammar as the client wrote it, and is held to the schema that it amounts to.
  void add_custom(const Fields& tool, const std::string& name,
                  const std::optional<std::string>& description) {
    Json input = {{"type", "string"}};
    if (const std::optional<Fields> format = grammar_of(tool)) {
      const Json schema = schema_of_grammar(*format);
      num_pattern_bytes_ += to_text(schema).size();
      if (num_pattern_bytes_ > kMaxPatternBytes) {
        format->reject("definition", "is too long, with those before it");
      }
      chat_.enforce_parameters(name, parameters_with(schema));
      input["description"] = fmt::format("Follows this {} grammar:\n{}", format->required_string("syntax"),
                                         format->required_string("definition"));
    }
    const Json parameters = parameters_with(input);
    chat_.add_tool(tool, name, description, &parameters);
  }

  ChatRequest& chat_;
  size_t num_pattern_bytes_ = 0;
  Toolbox toolbox_;
  std::optional<std::set<std::string>> allowed_;
  std::optional<std::string> preface_;  // what a namespace says of itself is shown with its first tool
};

}  // namespace

std::string function_name(const Fields& reference) {
  const std::string name = reference.required_string("name");
  if (name.empty()) reference.reject("name", "cannot be empty");
  return qualified(reference.string("namespace").value_or(""), name);
}

Toolbox read_tools(const Fields& request, ChatRequest& chat) {
  ToolReader reader(chat);
  reader.read_choice(request);
  return std::move(reader).read_list(request);
}

}  // namespace moraine::responses

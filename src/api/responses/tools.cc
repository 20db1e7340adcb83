#include "api/responses/tools.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "api/request_limits.h"
#include "api/translation/signature.h"
#include "base/error.h"
#include "text/grammar/lark.h"

namespace moraine::responses {
namespace {

// By their types. The arguments of a call are the fields of its item.
constexpr auto kBuiltInTools = std::to_array<ClientTool>({
    {"shell", "Runs shell commands, one after another.", "action:{commands:string[] timeout_ms?:integer}"},
    {"local_shell", "Runs a program with its arguments.",
     "action:{type:exec command:string[] env:{} working_directory? timeout_ms?:integer}"},
    {"apply_patch",
     "Creates, updates or deletes a file. Each line of a diff starts with + to add it, - to remove it or a "
     "space to keep it, and a line @@ starts each change of an update.",
     "operation:{type:create_file|update_file|delete_file path diff}"},
    {"computer", "Uses a computer's mouse, keyboard and screen, and then shows the screen.",
     "actions:{type:screenshot|click|double_click|move|drag|scroll|type|keypress|wait x?:integer y?:integer "
     "button?:left|right|wheel path?:{x:integer y:integer}[] scroll_x?:integer scroll_y?:integer text? "
     "keys?:string[]}[]"},
    {"computer_use_preview", "Uses a computer's mouse, keyboard and screen, and then shows the screen.",
     "action:{type:screenshot|click|double_click|move|drag|scroll|type|keypress|wait x?:integer y?:integer "
     "button?:left|right|wheel path?:{x:integer y:integer}[] scroll_x?:integer scroll_y?:integer text? "
     "keys?:string[]}"},
    {"tool_search", "Finds more tools.", "query"},
});

const ClientTool* find_built_in(std::string_view type) {
  const auto* found = std::ranges::find(kBuiltInTools, type, &ClientTool::name);
  return found == kBuiltInTools.end() ? nullptr : found;
}

bool runs_in_the_client(const Fields& tool) {
  const std::string type = tool.required_string("type");
  if (type == "function" || type == "custom") return true;
  if (type == "tool_search") return tool.string("execution") == "client";
  if (type != "shell" || !tool.has("environment")) return find_built_in(type) != nullptr;
  return tool.required_object("environment").string("type") == "local";
}

std::vector<ToolRoster::Entry> entries_of(const Fields& tool) {
  constexpr size_t kMaxNameBytes = 256;  // as each of its tools repeats it
  // A hosted tool is never called, and leaves its name to any function that has it.
  const auto name_of = [](const Fields& one) {
    return runs_in_the_client(one) ? function_name(one) : one.path();
  };
  if (tool.string("type") != "namespace" || !tool.differs("tools", "[]")) return {{name_of(tool), tool}};
  const std::string name = tool.required_string("name");
  if (name.size() > kMaxNameBytes) {
    tool.reject("name", fmt::format("may have at most {} bytes", kMaxNameBytes));
  }
  std::vector<ToolRoster::Entry> entries;
  for (const Fields& member : tool.children("tools")) {
    entries.push_back({qualified_name(name, name_of(member)), member, tool});
  }
  return entries;
}

void set_offered(const Fields& reference, bool is_offered, ToolRoster& roster) {
  if (reference.string("type") == "namespace") {
    return roster.set_group_offered(reference.required_string("name"), is_offered);
  }
  roster.set_offered(function_name(reference), is_offered);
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
    if (type == "function" || type == "custom" || find_built_in(type) != nullptr || type == "computer_use") {
      return chat_.force_tool(function_name(choice));
    }
    if (type != "allowed_tools") choice.reject("type", forces_hosted_tool(type));

    chat_.set("tool_choice", choice.string("mode").value_or("auto"), choice.path_of("mode"));
    allowed_.emplace();
    for (const Fields& tool : choice.children("tools")) allowed_->insert(function_name(tool));
  }

  Toolbox read_list(const Fields& request, const ToolRoster& roster) && {
    for (const ToolRoster::Entry& entry : roster.offered()) read(entry);
    for (const Fields& tool : request.children("tools")) {
      if (used_.contains(&tool.json())) toolbox_.declarations.push_back(tool.json());
    }
    return std::move(toolbox_);
  }

 private:
  void read(const ToolRoster::Entry& entry) {
    using Kind = ToolIdentity::Kind;
    const auto& [name, tool, group] = entry;
    const std::string type = tool.required_string("type");
    if (!runs_in_the_client(tool) || !is_for_the_model(tool)) return chat_.skip_tool(tool);
    const std::string name_space =
        group ? group->required_string("name") : tool.string("namespace").value_or("");
    if (allowed_ && !allowed_->contains(name) && !allowed_->contains(name_space)) return;

    // What a namespace says of itself is shown with its first tool.
    const bool is_first = used_.insert(&(group ? *group : tool).json()).second;
    const std::optional<std::string> description = paragraphs(
        group && is_first ? group->string("description") : std::nullopt, tool.string("description"));
    if (find_built_in(type) != nullptr) {
      toolbox_.by_function[name] = {function_name(tool), "", Kind::built_in};
      return add_built_in(tool, name, description);
    }
    toolbox_.by_function[name] = {tool.required_string("name"), name_space,
                                  type == "custom" ? Kind::custom : Kind::function};
    if (type == "custom") return add_custom(tool, name, description);
    const std::optional<Fields> parameters = tool.object("parameters");
    chat_.add_tool(tool, name, description, parameters ? &parameters->json() : nullptr);
  }

  // Clients take the fields of its calls on trust, so they are enforced.
  void add_built_in(const Fields& tool, const std::string& name,
                    const std::optional<std::string>& own_description) {
    const ClientTool& known = *find_built_in(tool.required_string("type"));
    const std::string description = own_description.value_or(std::string(known.description)) +
                                    describe_screen(tool, "display_width", "display_height");
    if (const std::optional<Fields> own = tool.object("parameters")) {
      return chat_.add_tool(tool, name, description, &own->json());
    }
    const Json parameters = parameters_of_signature(known.signature);
    chat_.add_tool(tool, name, description, &parameters);
    chat_.enforce_parameters(name, parameters);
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
  std::set<const Json*> used_;  // the tools and the namespaces that the model is shown
};

}  // namespace

std::string function_name(const Fields& reference) {
  std::string type = reference.string("type").value_or("function");
  if (type.starts_with("computer")) return "computer";
  if (type != "function" && type != "custom" && !reference.has("name") && !type.ends_with("_call")) {
    return type;
  }
  const std::string name = reference.required_string("name");
  if (name.empty()) reference.reject("name", "cannot be empty");
  return qualified_name(reference.string("namespace").value_or(""), name);
}

ToolRoster declared_tools(const Fields& request) {
  ToolRoster roster;
  for (const Fields& tool : request.children("tools")) {
    for (ToolRoster::Entry& entry : entries_of(tool)) {
      if (roster.has(entry.name)) {
        entry.tool.reject(entry.tool.has("name") ? "name" : "type", "is that of an earlier tool");
      }
      roster.define(std::move(entry));
    }
  }
  return roster;
}

std::vector<std::string> define_tool(const Fields& tool, ToolRoster& roster) {
  std::vector<std::string> names;
  for (ToolRoster::Entry& entry : entries_of(tool)) {
    if (runs_in_the_client(entry.tool)) names.push_back(entry.name);
    roster.define(std::move(entry));
  }
  return names;
}

void update_tools(const Fields& change, ToolRoster& roster) {
  if (change.has("replace")) roster.withdraw_all();
  for (const Fields& reference : change.children("remove")) set_offered(reference, false, roster);
  for (const Fields& entry : change.children(change.has("replace") ? "replace" : "add")) {
    if (const std::optional<Fields> definition = entry.object("definition")) {
      define_tool(*definition, roster);
    } else {
      set_offered(entry.required_object("reference"), true, roster);
    }
  }
}

Toolbox offer_tools(const Fields& request, const ToolRoster& roster, ChatRequest& chat) {
  ToolReader reader(chat);
  reader.read_choice(request);
  return std::move(reader).read_list(request, roster);
}

}  // namespace moraine::responses

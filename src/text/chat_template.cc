#include "text/chat_template.h"

#include <map>
#include <optional>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "base/model_file.h"
#include "text/chat_dialect.h"
#include "text/jinja/strings.h"
#include "text/jinja/template.h"
#include "text/model_settings.h"
#include "text/templates/built_in.h"
#include "text/templates/typescript_tools.h"
#include "text/tool_list.h"

namespace moraine {
namespace {

namespace fs = std::filesystem;

// So that a template which never finishes cannot hold up the start for long.
constexpr int64_t kMaxProbeSteps = 500'000;

// Each is a variable of every rendering.
constexpr size_t kMaxNamedTokens = 256;

// Where the final message ends, for continue_final_message. The space shows whether the template trims.
constexpr std::string_view kEndMark = "CONTINUE_FINAL_MESSAGE_TAG ";

constexpr const char* kTypescriptTools = "tools_ts_str";

void add_special_tokens(const Json& settings, Json& tokens) {
  for (const auto& [name, token] : settings.get_ref<const Json::object_t&>()) {
    if (name == "extra_special_tokens" && token.is_object()) add_special_tokens(token, tokens);
    const Json& text = token.contains("content") ? token["content"] : token;
    if (name.ends_with("_token") && text.is_string()) tokens[name] = text;
    if (tokens.size() > kMaxNamedTokens) {
      throw Error("the tokenizer's config names more than {} special tokens", kMaxNamedTokens);
    }
  }
}

Json read_special_tokens(const fs::path& folder, const Json& config) {
  Json tokens = Json::object();
  add_special_tokens(config, tokens);
  // To transformers, added_tokens_decoder marks a config that has superseded the older file.
  if (!config.contains("added_tokens_decoder")) {
    add_special_tokens(read_object_if_any(folder / "special_tokens_map.json"), tokens);
  }
  return tokens;
}

// By name. Only "default" and "tool_use" are ever chosen.
using Sources = std::map<std::string, std::string>;

Sources sources_in(const Json& config) {
  if (!config.contains("chat_template")) return {};
  const Json& entry = config["chat_template"];
  if (entry.is_string()) return {{"default", entry.get<std::string>()}};
  Sources sources;
  for (const Json& named : entry) {
    if (!named.contains("name") || !named["name"].is_string() || !named.contains("template") ||
        !named["template"].is_string()) {
      throw Error("chat_template must be a string, or a list of objects with a name and a template");
    }
    sources[named["name"].get<std::string>()] = named["template"].get<std::string>();
  }
  return sources;
}

Sources read_sources(const fs::path& folder, const Json& config) {
  Sources sources;
  for (const auto& [name, file] : {std::pair("default", "chat_template.jinja"),
                                   std::pair("tool_use", "additional_chat_templates/tool_use.jinja")}) {
    std::error_code ignored;
    if (exists(folder / file, ignored)) sources[name] = read_model_file(folder / file);
  }
  if (sources.empty()) sources = sources_in(read_object_if_any(folder / "chat_template.json"));
  if (sources.empty()) sources = sources_in(config);
  return sources.empty() ? sources_in(read_object_if_any(folder / "processor_config.json")) : sources;
}

bool is_present(const Json* json) { return json != nullptr && !json->empty(); }

void check_chat(const Chat& chat) {
  if (!chat.messages.is_array() || chat.messages.empty()) {
    throw Error("messages must be a list of at least one message");
  }
  if (is_present(chat.tools) && !chat.tools->is_array()) throw Error("tools must be a list");
  if (chat.add_generation_prompt && chat.continue_final_message) {
    throw Error("continue_final_message needs add_generation_prompt to be false");
  }
  if (!is_present(chat.variables)) return;
  if (!chat.variables->is_object()) throw Error("chat_template_kwargs must be an object");
  for (const char* name : {"messages", "tools", "add_generation_prompt", "continue_final_message"}) {
    if (chat.variables->contains(name)) {
      throw Error("{} belongs in the request, not in chat_template_kwargs", name);
    }
  }
}

// Appends kEndMark to the last text of the message, and returns that text as it was.
std::string mark_end(Json& message) {
  Json* text = message.contains("content") ? &message["content"] : nullptr;
  if (text != nullptr && text->is_array()) {
    for (Json& part : *std::exchange(text, nullptr)) {
      if (part.contains("text")) text = &part["text"];
    }
  }
  if (text == nullptr || !text->is_string()) {
    throw Error("continue_final_message needs text in the final message");
  }
  auto& string = text->get_ref<std::string&>();
  return std::exchange(string, string + std::string(kEndMark));
}

std::string cut_at_mark(std::string_view prompt, std::string_view final_text) {
  const size_t mark = prompt.rfind(jinja::strip_right(kEndMark));
  if (mark == std::string_view::npos ||
      jinja::first_offset(prompt, jinja::strip_right(jinja::strip_left(final_text))) ==
          std::string_view::npos) {
    throw Error("continue_final_message is set, but the chat template leaves out some of the final message");
  }
  const bool was_trimmed = !prompt.substr(mark).starts_with(kEndMark);
  return std::string(was_trimmed ? jinja::strip_right(prompt.substr(0, mark)) : prompt.substr(0, mark));
}

// One template with its model's special tokens.
class Renderer {
 public:
  Renderer(std::string_view source, Json special_tokens)
      : template_(source),
        special_tokens_(std::move(special_tokens)),
        reads_typescript_(source.find(kTypescriptTools) != std::string_view::npos) {}

  // `messages` stands in for the chat's own.
  std::string render(Json messages, const Chat& chat, int64_t max_steps = jinja::kMaxSteps) const {
    const std::string final_text = chat.continue_final_message ? mark_end(messages.back()) : "";
    Json variables = is_present(chat.variables) ? *chat.variables : Json::object();
    for (const auto& [name, token] : special_tokens_.get_ref<const Json::object_t&>()) {
      variables.emplace(name, Json(token));
    }
    variables.emplace("documents", nullptr);
    variables["add_generation_prompt"] = chat.add_generation_prompt;
    variables["tools"] = is_present(chat.tools) ? *chat.tools : Json();
    if (reads_typescript_ && is_present(chat.tools)) {
      if (const auto text = typescript_tools(*chat.tools)) variables.emplace(kTypescriptTools, *text);
    }
    variables["messages"] = std::move(messages);
    std::string prompt;
    try {
      prompt = template_.render(variables, chat.now, max_steps);
    } catch (const Error& error) {
      throw Error("chat template: {}", error.what());
    }
    return chat.continue_final_message ? cut_at_mark(prompt, final_text) : prompt;
  }

 private:
  jinja::Template template_;
  Json special_tokens_;
  bool reads_typescript_;
};

struct Variant {
  Renderer renderer;
  ChatDialect dialect;
  ShownFormats formats;
  std::string source;
};

Variant make_variant(std::string_view source, const Json& special_tokens) {
  const Renderer renderer(source, special_tokens);
  ChatDialect dialect = probe_dialect([renderer](const Json& messages, const Json& tools) {
    return renderer.render(messages, {.messages = messages, .tools = &tools}, kMaxProbeSteps);
  });
  const auto render = [&](const Json& messages, const Json& tools, const Json& variables) {
    return renderer.render(messages, {.messages = messages, .tools = &tools, .variables = &variables},
                           kMaxProbeSteps);
  };
  ShownFormats formats = probe_formats(render, dialect, source);
  if (formats.output.tools != nullptr) dialect.call_list_opener = formats.output.tools->history_opener;
  return {renderer, std::move(dialect), std::move(formats), std::string(source)};
}

std::optional<Variant> built_in_variant(const fs::path& model) {
  const BuiltInTemplate* built_in = find_built_in_template(read_family_settings(model));
  if (built_in == nullptr) return std::nullopt;
  if (!built_in->caveat.empty()) {
    log_warning("the model has no chat template, so {}; --chat-template gives another", built_in->caveat);
  }
  Variant variant = make_variant(built_in->source, Json::object());
  variant.dialect.takes_results_in_any_order = false;  // none of them shows ids
  variant.formats.output.tools = tool_format_named(built_in->tool_call_parser);
  return variant;
}

}  // namespace

struct ChatTemplate::Loaded {
  std::optional<Variant> usual;
  std::optional<Variant> for_tools;
  std::string problem = "this model has no chat template";

  const Variant& variant_for(const Json* tools) const {
    const std::optional<Variant>& variant = is_present(tools) && for_tools ? for_tools : usual;
    if (!variant) throw Error("{}; give one with --chat-template FILE", problem);
    return *variant;
  }

  const Variant& choose(const Chat& chat) const {
    const Variant& variant = variant_for(chat.tools);
    check_chat(chat);
    return variant;
  }
};

ChatTemplate::ChatTemplate(const fs::path& model, const fs::path& template_file) {
  const Json config = read_tokenizer_settings(model);
  const Json special_tokens = read_special_tokens(model, config);
  const auto loaded = std::make_shared<Loaded>();
  loaded_ = loaded;
  if (!template_file.empty()) {
    const std::string source = read_text(template_file);
    try {
      loaded->usual = make_variant(source, special_tokens);
    } catch (const Error& error) {
      throw Error("the chat template {} cannot be used: {}", template_file.string(), error.what());
    }
    return;
  }
  try {
    const Sources sources = read_sources(model, config);
    if (sources.contains("tool_use")) {
      loaded->for_tools = make_variant(sources.at("tool_use"), special_tokens);
    }
    if (sources.contains("default")) loaded->usual = make_variant(sources.at("default"), special_tokens);
    if (sources.empty()) loaded->usual = built_in_variant(model);
  } catch (const Error& error) {
    loaded->problem = fmt::format("this model's chat template cannot be used: {}", error.what());
  }
}

std::string ChatTemplate::render(const Chat& chat) const {
  const Variant& variant = loaded_->choose(chat);
  std::string instruction(chat.instruction);
  if (is_present(chat.tools) && variant.dialect.drops_tools) {
    if (chat.calls != nullptr) {
      instruction +=
          (instruction.empty() ? "" : "\n\n") + list_tools(*chat.tools, *chat.calls, variant.source);
    } else if (chat.needs_tools) {
      throw Error(
          "the chat template would leave the tools out of the prompt, and shows no format for calls; send "
          "none, force a call with tool_choice, or serve another template with --chat-template");
    }
  }
  const Json tools = translate_tools(is_present(chat.tools) ? *chat.tools : Json(), variant.dialect);
  Chat translated = chat;
  translated.tools = &tools;
  const ToolFormat* calls = chat.calls != nullptr ? chat.calls : &plain_tool_format();
  return variant.renderer.render(translate_messages(chat.messages, variant.dialect, instruction, calls),
                                 translated);
}

const ShownFormats& ChatTemplate::formats(const Json* tools) const {
  return loaded_->variant_for(tools).formats;
}

Markers ChatTemplate::turn_ends() const {
  const std::optional<Variant>& variant = loaded_->for_tools ? loaded_->for_tools : loaded_->usual;
  return variant ? variant->formats.output.turn_ends() : Markers();
}

std::string ChatTemplate::render_verbatim(const Chat& chat) const {
  const Variant& variant = loaded_->choose(chat);
  Json messages = chat.messages;
  for (Json& message : messages) alias_reasoning(message);
  return variant.renderer.render(std::move(messages), chat);
}

}  // namespace moraine

#include "api/translation/chat_request.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "api/openai/requests.h"
#include "api/prompts.h"
#include "base/log.h"

namespace moraine {
namespace {

void refuse_what_only_chat_can_show(const Fields& request) {
  for (const auto& [field, neutral] :
       {std::pair("n", "1"), {"logprobs", "false"}, {"top_logprobs", "0"}, {"prompt_logprobs", "null"}}) {
    if (request.differs(field, neutral)) request.reject(field, "is supported in /v1/chat/completions only");
  }
}

}  // namespace

ChatRequest::ChatRequest(ServedModel& model, const Fields& request, std::string_view history,
                         std::initializer_list<std::string_view> own)
    : model_(model),
      request_(request),
      history_(history),
      conversation_(model.chat_template()),
      chat_(Json::object()) {
  if (!request.has(history)) request.reject(history, "is required");
  refuse_what_only_chat_can_show(request);
  for (const auto& [key, value] : request.json().get_ref<const Json::object_t&>()) {
    if (key == history || std::ranges::count(own, key) > 0) continue;
    chat_.get_ref<Json::object_t&>().emplace_back(key, value);  // which, unlike [], does not search
  }
}

void ChatRequest::set(const std::string& field, Json value, std::string path) {
  chat_[field] = std::move(value);
  paths_.emplace_back(field, std::move(path));
}

void ChatRequest::set_thinking(bool thinks) {
  request_.object("chat_template_kwargs");  // throws unless it is one
  // Qwen's and GLM's templates read the first, DeepSeek's and Granite's the second.
  for (const char* variable : {"enable_thinking", "thinking"}) {
    chat_["chat_template_kwargs"].emplace(variable, thinks);
  }
}

void ChatRequest::set_schema(const Fields& format) {
  const Json schema = {{"name", format.string("name").value_or("answer")},
                       {"schema", format.required_object("schema").json()}};
  set("response_format", {{"type", "json_schema"}, {"json_schema", schema}}, format.path());
  paths_.emplace_back("response_format.json_schema", format.path());
}

void ChatRequest::continue_answer() {
  if (conversation_.reopen_answer()) chat_["continue_final_message"] = true;
}

void ChatRequest::add_tool(const Fields& tool, const std::string& name,
                           const std::optional<std::string>& description, const Json* parameters) {
  if (name.empty()) tool.reject("name", "cannot be empty");
  Json function = {{"name", name}};
  if (description) function["description"] = *description;
  if (parameters != nullptr) function["parameters"] = *parameters;
  if (const std::optional<bool> strict = tool.boolean("strict")) function["strict"] = *strict;

  paths_.emplace_back(fmt::format("tools[{}].function", tools_.size()), tool.path());
  tools_.push_back({{"type", "function"}, {"function", std::move(function)}});
}

void ChatRequest::force_tool(const std::string& name) {
  chat_["tool_choice"] = {{"type", "function"}, {"function", {{"name", name}}}};
}

void ChatRequest::skip_tool(const Fields& tool) {
  const auto quoted = [](const std::string& text) { return to_text(text.substr(0, 100)); };
  const std::optional<std::string> name = tool.string("name");
  skipped_tools_.push_back((name ? quoted(*name) + " of type " : "") + quoted(tool.required_string("type")));
}

template <typename Read>
auto ChatRequest::read_as_chat(const Read& read) {
  if (conversation_.empty()) request_.reject(history_, "must hold at least one message");
  set("messages", conversation_.messages(), history_);
  if (!tools_.empty()) chat_["tools"] = std::move(tools_);
  try {
    return read(Fields(chat_));
  } catch (const Error& error) {
    Failure failure = failure_of(error);
    conversation_.locate(failure);
    rename_field(failure);
    throw RequestError(std::move(failure));
  }
}

void ChatRequest::rename_field(Failure& failure) const {
  for (const auto& [field, path] : std::views::reverse(paths_)) {
    if (failure.param != field && !failure.param.starts_with(field + ".")) continue;
    failure.param.replace(0, field.size(), path);
    if (failure.message.starts_with("\"" + field)) failure.message.replace(1, field.size(), path);
    return;
  }
}

Task ChatRequest::task(std::string_view max_tokens_key) {
  const std::optional<int> max_tokens = request_.integer(max_tokens_key, 1);
  if (!skipped_tools_.empty()) {
    log_warning("A request is served without these tools, which are not supported: {:.4000}",
                fmt::format("{}", fmt::join(skipped_tools_, ", ")));
  }
  Task task =
      read_as_chat([&](const Fields& chat) { return openai::read_chat_completion(model_, chat).task; });
  if (!max_tokens) return task;

  Request& choice = task.choices.front();
  if (choice.min_tokens > *max_tokens) {
    request_.reject("min_tokens", fmt::format("must not be more than \"{}\"", max_tokens_key));
  }
  choice.max_tokens = std::min<int>(*max_tokens, model_.limits().max_model_len - choice.prompt.size());
  return task;
}

size_t ChatRequest::count_tokens() {
  return read_as_chat(
      [&](const Fields& chat) { return tokenize_chat(model_, model_.pictures(), chat).size(); });
}

Json arguments_as_object(const std::string& arguments) {
  Json wrapped = {{"INVALID_JSON", arguments}};
  try {
    Json parsed = parse_json(arguments, "a call");
    return parsed.is_object() ? std::move(parsed) : std::move(wrapped);
  } catch (const Error&) {
    return wrapped;
  }
}

}  // namespace moraine

#include "api/translation/chat_request.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "api/params/missing_features.h"
#include "api/params/synonyms.h"
#include "api/prompts.h"
#include "base/log.h"

namespace moraine {
namespace {

void refuse_what_only_chat_can_show(const Fields& request) {
  for (const auto& [field, neutral] : {std::pair("n", "1"),
                                       {"logprobs", "false"},
                                       {"top_logprobs", "0"},
                                       {"prompt_logprobs", "null"},
                                       {"return_token_ids", "false"}}) {
    if (request.differs(field, neutral)) request.reject(field, "is supported in /v1/chat/completions only");
  }
}

std::string label_of_tool(const Fields& tool) {
  const auto quoted = [](const std::string& text) { return to_text(text.substr(0, 100)); };
  const std::optional<std::string> name = tool.string("name");
  return (name ? quoted(*name) + " of type " : "") + quoted(tool.string("type").value_or("custom"));
}

}  // namespace

ChatRequest::ChatRequest(ServedModel& model, const Fields& request, std::string_view history,
                         std::initializer_list<std::string_view> own)
    : model_(model),
      request_(request),
      history_(history),
      conversation_(model.chat_template(), model.images().takes_any()),
      chat_(Json::object()) {
  refuse_what_only_chat_can_show(with_synonyms(request));
  if (history != "messages") require_neutral(request, "messages", "[]");
  for (const auto& [key, value] : request.json().get_ref<const Json::object_t&>()) {
    if (key == history || std::ranges::count(own, key) > 0) continue;
    chat_.get_ref<Json::object_t&>().emplace_back(key, value);  // which, unlike [], does not search
  }
}

void ChatRequest::set(const std::string& field, Json value, std::string path) {
  chat_[field] = std::move(value);
  paths_.emplace_back(field, std::move(path));
}

void ChatRequest::set_member(const std::string& object, const std::string& key, Json value) {
  request_.object(object);  // throws unless it is one
  chat_[object][key] = std::move(value);
}

void ChatRequest::keep_reasoning(int num_turns) {
  conversation_.keep_reasoning(num_turns);
  if (num_turns == 0) return;
  request_.object("chat_template_kwargs");  // throws unless it is one
  // In the words of Qwen's, GLM's, DeepSeek's and Nemotron's templates.
  for (const auto& [variable, value] : {std::pair("preserve_thinking", true),
                                        {"clear_thinking", false},
                                        {"drop_thinking", false},
                                        {"truncate_history_thinking", false}}) {
    chat_["chat_template_kwargs"].emplace(variable, value);
  }
}

void ChatRequest::refuse_edit_beyond(int num_tokens, const Fields& edit) {
  missing_edits_.emplace_back(num_tokens, edit.path());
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

void ChatRequest::enforce_parameters(const std::string& name, Json parameters) {
  terms_.parameters[name] = std::make_shared<Json>(std::move(parameters));
}

void ChatRequest::force_tool(const std::string& name) {
  forced_tool_ = name;
  chat_["tool_choice"] = {{"type", "function"}, {"function", {{"name", name}}}};
}

void ChatRequest::skip_tool(const Fields& tool) { skipped_tools_.push_back(tool); }

void ChatRequest::refuse_forcing_skipped_tool() const {
  const auto is_forced = [&](const Json& tool) {
    return tool["function"]["name"] == forced_tool_.value_or("");
  };
  if (std::ranges::any_of(tools_, is_forced)) return;
  const bool forces_any =
      tools_.empty() && chat_.contains("tool_choice") && chat_["tool_choice"] == "required";
  for (const Fields& tool : skipped_tools_) {
    const std::string name = tool.string("name").value_or(tool.string("type").value_or(""));
    if (forces_any || name == forced_tool_) request_.reject("tool_choice", forces_hosted_tool(name));
  }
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

Task ChatRequest::task() {
  refuse_forcing_skipped_tool();
  if (!skipped_tools_.empty()) {
    std::vector<std::string> labels;
    std::ranges::transform(skipped_tools_, std::back_inserter(labels), label_of_tool);
    log_warning("A request is served without these tools, which are not supported: {:.4000}",
                fmt::format("{}", fmt::join(labels, ", ")));
  }
  Task task =
      read_as_chat([&](const Fields& chat) { return openai::read_chat_on_terms(model_, chat, terms_).task; });
  for (const auto& [threshold, path] : missing_edits_) {
    if (std::ssize(task.choices.front().prompt) <= threshold) continue;
    request_.reject(path,
                    "is due, and is not supported; leave it out, and shorten the conversation in the client");
  }
  return task;
}

size_t ChatRequest::count_tokens() {
  return read_as_chat(
      [&](const Fields& chat) { return tokenize_chat(model_, model_.images(), chat).size(); });
}

bool is_for_the_model(const Fields& tool) {
  return !tool.has("allowed_callers") || std::ranges::count(tool.strings("allowed_callers"), "direct") > 0;
}

std::string forces_hosted_tool(std::string_view name) {
  return fmt::format(
      R"(forces "{:.100}", a server-side tool that is not run here; run it in the client, and declare it as a function)",
      name);
}

}  // namespace moraine

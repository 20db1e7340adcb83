#include "api/responses/requests.h"

#include <algorithm>
#include <limits>

#include "api/responses/replies.h"
#include "api/responses/tools.h"
#include "api/translation/chat_request.h"

namespace moraine::responses {
namespace {

constexpr const char* kNothingIsStored =
    R"(is not supported, as this server stores nothing; send the whole conversation in "input")";

void refuse_missing_features(const Fields& request) {
  for (const char* field : {"previous_response_id", "conversation", "prompt"}) {
    if (request.has(field)) request.reject(field, kNothingIsStored);
  }
  if (request.boolean("background").value_or(false)) {
    request.reject("background", R"(is not supported, as this server stores nothing; use "stream")");
  }
  if (std::ranges::count(request.strings("include"), "message.output_text.logprobs") > 0) {
    request.reject("include", "asks for log-probabilities, which are supported in /v1/chat/completions only");
  }
}

ContentPart read_part(const Fields& part) {
  const std::string type = part.required_string("type");
  if (type == "input_image") {
    if (!part.has("image_url") && part.has("file_id")) {
      part.reject("file_id", R"(is not supported, as this server stores nothing; send "image_url")");
    }
    return {part.required_string("image_url"), part.path(), part.string("detail").value_or("auto")};
  }
  if (type == "refusal") return {part.required_string("refusal")};
  if (type != "text" && !type.ends_with("_text")) {
    part.reject("type", R"("input_text", "output_text", "refusal" or "input_image")", type);
  }
  return {part.required_string("text")};
}

Content read_content(const Fields& item, std::string_view key) {
  if (!item.has(key)) item.reject(key, "is required");
  if (const std::string* text = item.plain_text(key)) return {{*text}};
  Content content;
  for (const Fields& part : item.children(key)) content.push_back(read_part(part));
  return content;
}

std::string read_text_only(const Fields& item, std::string_view key, std::string_view separator) {
  std::string text;
  for (const ContentPart& part : read_content(item, key)) {
    if (part.is_image()) item.reject(key, "cannot hold an image, as it is the assistant's");
    text.append(text.empty() ? "" : separator).append(part.text);
  }
  return text;
}

void read_message(const Fields& item, Conversation& conversation) {
  const std::string role = item.required_string("role");
  if (role == "user") {
    conversation.add_question(read_content(item, "content"), item.path());
  } else if (role == "assistant") {
    conversation.add_answer(read_text_only(item, "content", ""), item.path());
  } else if (role == "system" || role == "developer") {
    conversation.add_instructions(role, read_content(item, "content"), item.path());
  } else {
    item.reject("role", R"("user", "assistant", "system" or "developer")", role);
  }
}

// Of another vendor's reasoning only the summary can be read.
void read_reasoning(const Fields& item, Conversation& conversation) {
  const char* key = item.differs("content", "[]") ? "content" : "summary";
  if (item.has(key)) conversation.add_reasoning(read_text_only(item, key, "\n\n"), item.path());
}

// Agents send a broken call back with the error that it caused, and a 400 would end their session for good.
Json read_arguments(const Fields& call) {
  const std::string arguments = call.required_string("arguments");
  return arguments.empty() || is_json_object(arguments) ? Json(arguments) : arguments_as_object(arguments);
}

void read_item(const Fields& item, Conversation& conversation) {
  const bool is_bare_id = item.has("id") && !item.has("role");
  const std::string type = item.string("type").value_or(is_bare_id ? "item_reference" : "message");
  if (type == "message") {
    read_message(item, conversation);
  } else if (type == "reasoning") {
    read_reasoning(item, conversation);
  } else if (type == "function_call" || type == "custom_tool_call") {
    Json arguments =
        type == "function_call" ? read_arguments(item) : Json{{kCustomInput, item.required_string("input")}};
    conversation.add_call(item.required_string("call_id"), function_name(item), std::move(arguments),
                          item.path());
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    conversation.add_result(item.required_string("call_id"), read_content(item, "output"), item.path());
  } else if (type == "item_reference") {
    item.reject("id", kNothingIsStored);
  } else {
    item.reject("type", R"("message", "reasoning", or the call of a function or custom tool, or its output)",
                type);
  }
}

void read_input(const Fields& request, ChatRequest& chat) {
  Conversation& conversation = chat.conversation();
  if (const std::string instructions = request.string("instructions").value_or(""); !instructions.empty()) {
    conversation.add_instructions("system", {{instructions}}, "instructions");
  }
  if (const std::string* text = request.plain_text("input")) {
    return conversation.add_question({{*text}}, "input");
  }
  const std::vector<Fields> items = request.children("input");
  for (const Fields& item : items) read_item(item, conversation);
  if (!items.empty() && items.back().string("status").value_or("completed") != "completed") {
    chat.continue_answer();
  }
}

void read_reasoning_context(const Fields& request, ChatRequest& chat) {
  const std::optional<Fields> reasoning = request.object("reasoning");
  const std::string context = reasoning ? reasoning->string("context").value_or("auto") : "auto";
  if (context == "auto") return;
  if (context != "current_turn" && context != "all_turns") {
    reasoning->reject("context", R"("auto", "current_turn" or "all_turns")", context);
  }
  chat.keep_reasoning(context == "all_turns" ? std::numeric_limits<int>::max() : 0);
  chat.set_member("reasoning", "context", nullptr);
}

std::pair<ChatRequest, Toolbox> translate(ServedModel& model, const Fields& request) {
  refuse_missing_features(request);
  ChatRequest chat(model, request, "input", {"instructions", "tools", "tool_choice", "context_management"});
  read_input(request, chat);
  Toolbox toolbox = read_tools(request, chat);
  read_reasoning_context(request, chat);
  for (const Fields& edit : request.children("context_management")) {
    // Without a threshold it is due when the prompt does not fit, which is an error anyway.
    if (const std::optional<int> threshold = edit.integer("compact_threshold", 0)) {
      chat.refuse_edit_beyond(*threshold, edit);
    }
  }
  return {std::move(chat), std::move(toolbox)};
}

}  // namespace

Job read_response(ServedModel& model, const Fields& request) {
  auto [chat, toolbox] = translate(model, request);
  Job job{.task = chat.task()};
  job.writer = response_writer(model, request, std::move(toolbox), job.task);
  return job;
}

Reply count_tokens(ServedModel& model, const Fields& request) {
  const size_t count = translate(model, request).first.count_tokens();
  return {.body = to_text({{"object", "response.input_tokens"}, {"input_tokens", count}})};
}

}  // namespace moraine::responses

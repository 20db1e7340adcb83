#include "api/anthropic/requests.h"

#include <algorithm>
#include <iterator>

#include "api/anthropic/context_edits.h"
#include "api/anthropic/replies.h"
#include "api/missing_features.h"
#include "api/translation/chat_request.h"

namespace moraine::anthropic {
namespace {

[[noreturn]] void reject_type(const Fields& typed, std::string_view expected) {
  typed.reject("type", expected, typed.required_string("type"));
}

std::string image_url(const Fields& source) {
  const std::string type = source.required_string("type");
  if (type == "url") return source.required_string("url");
  if (type != "base64") reject_type(source, R"("base64" or "url")");
  return fmt::format("data:{};base64,{}", source.required_string("media_type"),
                     source.required_string("data"));
}

Content read_content(const Fields& holder, std::string_view key);

// A document or a search result, as its headings and then its text.
Content read_attachment(const Fields& block, const std::string& type) {
  if (const std::optional<Fields> citations = block.object("citations")) {
    require_neutral(*citations, "enabled", "false");
  }
  Content content;
  for (const char* key : {"title", "context"}) {
    if (const std::optional<std::string> heading = block.string(key)) content.push_back({*heading});
  }
  Content body;
  if (type == "search_result") {
    content.push_back({block.required_string("source")});
    body = read_content(block, "content");
  } else if (const Fields source = block.required_object("source"); source.string("type") == "text") {
    body = {{source.required_string("data")}};
  } else if (source.string("type") == "content") {
    body = read_content(source, "content");
  } else {
    reject_type(source, R"("text" or "content" (PDF files are not read))");
  }
  std::ranges::move(body, std::back_inserter(content));
  return content;
}

void read_block(const Fields& block, Content& content) {
  const std::string type = block.required_string("type");
  if (type == "text") {
    content.push_back({block.required_string("text")});
  } else if (type == "image") {
    content.push_back({image_url(block.required_object("source")), block.path()});
  } else if (type == "tool_reference") {
    content.push_back({block.required_string("tool_name")});
  } else if (type == "document" || type == "search_result") {
    std::ranges::move(read_attachment(block, type), std::back_inserter(content));
  } else {
    reject_type(block,
                R"("text", "image", "document", "search_result" or, in a user's message, "tool_result")");
  }
}

Content read_content(const Fields& holder, std::string_view key) {
  if (const std::string* text = holder.plain_text(key)) return {{*text}};
  Content content;
  for (const Fields& block : holder.children(key)) read_block(block, content);
  return content;
}

// Claude Code starts with a line for Anthropic's billing. It differs in each request, which would spoil the
// cache.
Content read_instructions(const Fields& holder, std::string_view key) {
  Content content = read_content(holder, key);
  for (ContentPart& part : content) {
    if (!part.text.starts_with("x-anthropic-billing-header:")) continue;
    part.text.erase(0, part.text.find_first_not_of('\n', part.text.find('\n')));
  }
  std::erase_if(content, [](const ContentPart& part) { return part.text.empty(); });
  return content;
}

void read_result(const Fields& block, Conversation& conversation) {
  Content content = read_content(block, "content");
  if (block.boolean("is_error").value_or(false)) content.insert(content.begin(), {"The tool failed."});
  conversation.add_result(block.required_string("tool_use_id"), std::move(content), block.path());
}

// Results come first, since they must follow their calls.
void read_user_message(const Fields& message, Conversation& conversation) {
  if (const std::string* text = message.plain_text("content")) {
    return conversation.add_question({{*text}}, message.path());
  }
  const std::vector<Fields> blocks = message.children("content");
  Content content;
  for (const Fields& block : blocks) {
    if (block.string("type") == "tool_result") {
      read_result(block, conversation);
    } else {
      read_block(block, content);
    }
  }
  if (!content.empty() || blocks.empty()) conversation.add_question(std::move(content), message.path());
}

void read_assistant_message(const Fields& message, Conversation& conversation) {
  if (const std::string* text = message.plain_text("content")) {
    return conversation.add_answer(*text, message.path());
  }
  std::string text;
  for (const Fields& block : message.children("content")) {
    const std::string type = block.required_string("type");
    if (type == "text") {
      text += block.required_string("text");
    } else if (type == "thinking") {
      conversation.add_reasoning(block.required_string("thinking"), message.path());
    } else if (type == "tool_use") {
      conversation.add_call(block.required_string("id"), block.required_string("name"),
                            block.required_object("input").json(), message.path());
    } else if (type != "redacted_thinking") {  // which only Anthropic can decrypt
      reject_type(block,
                  R"("text", "thinking", "redacted_thinking" or "tool_use" in an assistant's message)");
    }
  }
  conversation.add_answer(std::move(text), message.path());
}

void read_history(const Fields& request, Conversation& conversation) {
  const std::vector<Fields> messages = request.children("messages");
  if (messages.empty()) request.reject("messages", "must hold at least one message");
  conversation.add_instructions("system", read_instructions(request, "system"), "system");
  for (const Fields& message : messages) {
    const std::string role = message.required_string("role");
    if (!message.has("content")) message.reject("content", "is required");
    if (role == "user") {
      read_user_message(message, conversation);
    } else if (role == "assistant") {
      read_assistant_message(message, conversation);
    } else if (role == "system") {
      conversation.add_instructions(role, read_instructions(message, "content"), message.path());
    } else {
      message.reject("role", R"("user", "assistant" or "system")", role);
    }
  }
}

std::optional<std::string> description_with_examples(const Fields& tool) {
  std::optional<std::string> description = tool.string("description");
  for (const Fields& example : tool.children("input_examples")) {
    if (!description) description.emplace();
    description->append("\nExample input: ").append(to_text(example.json()));
  }
  return description;
}

void read_tools(const Fields& request, ChatRequest& chat) {
  for (const Fields& tool : request.children("tools")) {
    if (tool.string("type").value_or("custom") != "custom" || !is_for_the_model(tool)) {
      chat.skip_tool(tool);
      continue;
    }
    chat.add_tool(tool, tool.required_string("name"), description_with_examples(tool),
                  &tool.required_object("input_schema").json());
  }
}

void read_tool_choice(const Fields& choice, ChatRequest& chat) {
  const std::string type = choice.required_string("type");
  if (type == "tool") {
    chat.force_tool(choice.required_string("name"));
  } else if (type == "auto" || type == "any" || type == "none") {
    chat.set("tool_choice", type == "any" ? "required" : type, choice.path());
  } else {
    reject_type(choice, R"("auto", "any", "tool" or "none")");
  }
  if (choice.boolean("disable_parallel_tool_use").value_or(false)) {
    chat.set("parallel_tool_calls", false, choice.path_of("disable_parallel_tool_use"));
  }
}

// A system message may change the effort for the turns after it.
void read_latest_effort(const Fields& request, ChatRequest& chat) {
  for (const Fields& message : request.children("messages")) {
    const std::optional<Fields> change = message.object("output_config");
    if (!change || !change->has("effort")) continue;
    chat.set_member("output_config", "effort", change->required_string("effort"));
  }
}

ChatRequest translate(ServedModel& model, const Fields& request) {
  if (request.differs("mcp_servers", "[]")) {
    request.reject("mcp_servers",
                   R"(is not supported; connect to them in the client, and send their "tools")");
  }
  ChatRequest chat(model, request, "messages", {"system", "tools", "tool_choice", "context_management"});
  read_history(request, chat.conversation());
  chat.continue_answer();
  read_tools(request, chat);
  if (const std::optional<Fields> choice = request.object("tool_choice")) read_tool_choice(*choice, chat);
  read_latest_effort(request, chat);
  read_context_edits(request, chat);
  return chat;
}

}  // namespace

Job read_message(ServedModel& model, const Fields& request) {
  if (!request.has("max_tokens")) request.reject("max_tokens", "is required");
  require_neutral(request, "max_completion_tokens", to_text(*request.find("max_tokens")));
  Job job{.task = translate(model, request).task()};
  job.writer = message_writer(model.name(), job.task);
  return job;
}

Reply count_tokens(ServedModel& model, const Fields& request) {
  return {.body = to_text({{"input_tokens", translate(model, request).count_tokens()}})};
}

}  // namespace moraine::anthropic

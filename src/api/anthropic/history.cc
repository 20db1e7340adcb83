#include "api/anthropic/history.h"

#include <algorithm>
#include <iterator>

#include "api/anthropic/tools.h"
#include "api/media/parts.h"
#include "api/translation/readable.h"

namespace moraine::anthropic {
namespace {

void append(Content& content, Content more) { std::ranges::move(more, std::back_inserter(content)); }

ContentPart read_image(const Fields& block) {
  const Fields source = block.required_object("source");
  const std::string type = source.required_string("type");
  if (type == "url") return {source.required_string("url"), block.path()};
  if (type != "base64") return {note_on_unread("An image")};
  return {
      fmt::format("data:{};base64,{}", source.required_string("media_type"), source.required_string("data")),
      block.path()};
}

// Only Anthropic can decrypt the first, and the others are notes of its servers to themselves.
bool says_nothing(std::string_view type) {
  return type == "redacted_thinking" || type == "fallback" || type == "mcp_tool_listing";
}

// Claude Code starts with a line for Anthropic's billing. It differs in each request, which would spoil the
// cache.
Content without_billing_header(Content content) {
  for (ContentPart& part : content) {
    if (!part.text.starts_with("x-anthropic-billing-header:")) continue;
    part.text.erase(0, part.text.find_first_not_of('\n', part.text.find('\n')));
  }
  std::erase_if(content, [](const ContentPart& part) { return part.text.empty(); });
  return content;
}

class HistoryReader {
 public:
  HistoryReader(ChatRequest& chat, ToolRoster& roster)
      : chat_(chat), conversation_(chat.conversation()), roster_(roster) {}

  void read(const Fields& request) {
    const std::vector<Fields> messages = request.children("messages");
    if (messages.empty()) request.reject("messages", "must hold at least one message");
    conversation_.add_instructions("system", without_billing_header(read_content(request, "system")),
                                   "system");
    auto num_questions_left = std::ranges::count_if(
        messages, [](const Fields& message) { return message.string("role") == "user"; });
    for (const Fields& message : messages) {
      const std::string role = message.required_string("role");
      if (role != "system" && !message.has("content")) message.reject("content", "is required");
      if (role == "user") {
        read_user_message(message);
        --num_questions_left;
      } else if (role == "assistant") {
        read_assistant_message(message);
      } else if (role == "system") {
        read_system_message(message, num_questions_left > 0);
      } else {
        message.reject("role", R"("user", "assistant" or "system")", role);
      }
      read_effort(message);
    }
  }

 private:
  void read_effort(const Fields& message) {
    const std::optional<Fields> change = message.object("output_config");
    if (!change || !change->has("effort")) return;
    chat_.set_member("output_config", "effort", change->required_string("effort"));
  }

  void read_system_message(const Fields& message, bool precedes_question) {
    Content content = without_billing_header(read_content(message, "content"));
    if (precedes_question && message.string("clear_at") == "next_user_message") return;
    conversation_.add_instructions("system", std::move(content), message.path());
  }

  // Results come first, since they must follow their calls.
  void read_user_message(const Fields& message) {
    if (const std::string* text = message.plain_text("content")) {
      return conversation_.add_question({{*text}}, message.path());
    }
    const std::vector<Fields> blocks = message.children("content");
    Content content;
    for (const Fields& block : blocks) {
      const std::string type = block.required_string("type");
      if (type.ends_with("tool_result")) {
        read_result(block);
      } else if (type == "compaction") {
        read_compaction(block);
      } else {
        append(content, read_block(block));
      }
    }
    if (!content.empty() || blocks.empty()) conversation_.add_question(std::move(content), message.path());
  }

  // A tool that Anthropic's servers ran has its result in the message that called it.
  void read_assistant_message(const Fields& message) {
    if (const std::string* text = message.plain_text("content")) {
      return conversation_.add_answer(*text, message.path());
    }
    std::string text;
    bool has_ended_turn = false;
    for (const Fields& block : message.children("content")) {
      const std::string type = block.required_string("type");
      has_ended_turn = type.ends_with("tool_result") || (type == "compaction" && block.has("content"));
      if (has_ended_turn) {
        if (!text.empty()) conversation_.add_answer(std::exchange(text, {}), message.path());
        type == "compaction" ? read_compaction(block) : read_result(block);
      } else if (type == "thinking") {
        conversation_.add_reasoning(block.required_string("thinking"), message.path());
      } else if (type.ends_with("tool_use")) {
        read_call(block, message);
      } else if (type != "compaction") {
        for (const ContentPart& part : conversation_.set_images_aside(read_block(block))) text += part.text;
      }
    }
    if (!has_ended_turn) conversation_.add_answer(std::move(text), message.path());
  }

  void read_call(const Fields& block, const Fields& message) {
    const std::string group = block.string("toolset_name").value_or(block.string("server_name").value_or(""));
    conversation_.add_call(block.required_string("id"), qualified_name(group, block.required_string("name")),
                           block.required_object("input").json(), message.path());
  }

  void read_result(const Fields& block) {
    const Json* given = block.find("content");
    Content content = given != nullptr && given->is_object() ? Content{{to_text(readable(*given))}}
                                                             : read_content(block, "content");
    const std::optional<std::string> status = block.string("status");
    if (status == "failed" || block.boolean("is_error").value_or(false)) {
      content.insert(content.begin(), {"The tool failed."});
    }
    if (status == "running") content.insert(content.begin(), {"The tool is still running."});
    conversation_.add_result(block.required_string("tool_use_id"), std::move(content), block.path());
  }

  // Its summary stands for all that came before. Without one, compacting has failed.
  void read_compaction(const Fields& block) {
    const std::optional<std::string> summary = block.string("content");
    if (!summary) return;
    for (const Fields& change : block.children("tool_changes")) read_tool_change(change);
    conversation_.forget_turns();
    conversation_.add_summary(*summary, block.path());
  }

  Content read_content(const Fields& holder, std::string_view key) {
    if (const std::string* text = holder.plain_text(key)) return {{*text}};
    Content content;
    for (const Fields& block : holder.children(key)) append(content, read_block(block));
    return content;
  }

  Content read_block(const Fields& block) {
    const std::string type = block.required_string("type");
    if (type == "text") return {{block.required_string("text")}};
    if (type == "image") return {read_image(block)};
    if (type == "document" || type == "search_result") return read_attachment(block, type);
    if (type == "container_upload") return {{note_on_unread("A file")}};
    if (type == "tool_reference") {
      return {{block.string("tool_name").value_or(block.string("name").value_or(""))}};
    }
    if (type == "tool_addition" || type == "tool_removal") return read_tool_change(block);
    if (says_nothing(type)) return {};
    return {{to_text(readable(block.json()))}};
  }

  // A document or a search result, as its headings and then its text.
  Content read_attachment(const Fields& block, const std::string& type) {
    Content content;
    for (const char* key : {"title", "context"}) {
      if (const std::optional<std::string> heading = block.string(key)) content.push_back({*heading});
    }
    if (type == "search_result") {
      content.push_back({block.required_string("source")});
      append(content, read_content(block, "content"));
    } else if (const Fields source = block.required_object("source"); source.string("type") == "text") {
      content.push_back({source.required_string("data")});
    } else if (source.string("type") == "content") {
      append(content, read_content(source, "content"));
    } else {
      content.push_back({note_on_unread("A PDF file")});
    }
    return content;
  }

  // Returns what tells the model of it. The tools of MCP servers are never offered.
  Content read_tool_change(const Fields& block) {
    const bool adds = block.string("type") == "tool_addition";
    const Fields tool = block.required_object("tool");
    const std::string type = tool.required_string("type");
    if (type != "tool_reference" && type != "tool_definition") return {};
    const std::string name = type == "tool_reference"
                                 ? tool.required_string("name")
                                 : define_tool(tool.required_object("definition"), roster_);
    if (!roster_.has(name)) return {};
    roster_.set_offered(name, adds);
    return {{fmt::format("The tool {} is {} available.", name, adds ? "now" : "no longer")}};
  }

  ChatRequest& chat_;
  Conversation& conversation_;
  ToolRoster& roster_;
};

}  // namespace

void read_history(const Fields& request, ChatRequest& chat, ToolRoster& roster) {
  HistoryReader(chat, roster).read(request);
}

}  // namespace moraine::anthropic

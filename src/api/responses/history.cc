#include "api/responses/history.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "api/media/data_url.h"
#include "api/media/parts.h"
#include "api/responses/tools.h"
#include "api/translation/readable.h"
#include "base/base64.h"
#include "text/tokenizer/utf8.h"

namespace moraine::responses {
namespace {

constexpr const char* kRequestForSummary =
    "Summarise this conversation for someone who must carry on without it: the task, what has been done and "
    "learnt, and what is left to do.";

// What any item may have, and says nothing to a model.
constexpr auto kEnvelope = std::to_array<const char*>(
    {"type", "id", "call_id", "status", "caller", "agent", "created_by", "execution", "metadata"});

// Where a tool that OpenAI's servers ran has its result, in the item that called it.
constexpr auto kHostedResults =
    std::to_array<const char*>({"output", "outputs", "results", "result", "error"});

Json payload_of(const Fields& item) {
  Json payload = readable(item.json());
  for (const char* key : kEnvelope) payload.erase(key);
  return payload;
}

ContentPart read_file_part(const Fields& part) {
  const std::string name = part.string("filename").value_or("");
  const std::string data = part.string("file_data").value_or("");
  // Clients send a data URL, or the bare base64 that OpenAI's reference describes.
  std::optional<std::string> bytes = data.starts_with("data:") ? read_data_url(data) : from_base64(data);
  if (!data.empty() && bytes && !bytes->starts_with("%PDF") && bytes->find('\0') == std::string::npos &&
      tokenization::is_utf8(*bytes)) {
    if (bytes->starts_with("\xEF\xBB\xBF")) bytes->erase(0, 3);  // a byte-order mark
    return {name + (name.empty() ? "" : "\n") + *bytes};
  }
  return {note_on_unread(name.empty() ? "A file" : "The file " + name)};
}

ContentPart read_part(const Fields& part) {
  const std::string type = part.string("type").value_or("");
  if (type == "text" || type.ends_with("_text")) return {part.required_string("text")};
  if (type == "refusal") return {part.required_string("refusal")};
  if (type == "input_image" || type == "computer_screenshot") {
    if (!part.has("image_url")) return {note_on_unread("An image")};
    return {part.required_string("image_url"), part.path(), part.string("detail").value_or("auto")};
  }
  if (type == "input_file") return read_file_part(part);
  if (type == "input_audio") return {note_on_unread("A recording")};
  if (type.starts_with("input_video")) return {note_on_unread("A video")};
  if (type == "encrypted_content") return {note_on_unread("An encrypted message")};
  return {to_text(readable(part.json()))};
}

Content read_content(const Fields& item, std::string_view key) {
  if (!item.has(key)) item.reject(key, "is required");
  if (item.find(key)->is_object()) return {read_part(item.required_object(key))};
  if (const std::string* text = item.plain_text(key)) return {{*text}};
  Content content;
  for (const Fields& part : item.children(key)) content.push_back(read_part(part));
  return content;
}

class HistoryReader {
 public:
  HistoryReader(ChatRequest& chat, ToolRoster& roster)
      : chat_(chat), conversation_(chat.conversation()), roster_(roster) {}

  void read(const Fields& item) {
    const std::string type = item.string("type").value_or("message");
    if (type == "message") return read_message(item);
    if (type == "reasoning") return read_reasoning(item);
    if (type == "function_call" || type == "custom_tool_call") return read_call(item, type);
    if (type.ends_with("_call") || type == "program") return read_built_in_call(item, type);
    if (type == "tool_search_output") return read_found_tools(item);
    if (type.ends_with("_output")) return read_output(item, type);
    if (type == "agent_message") return read_agent_message(item);
    if (type == "configuration_update") return read_update(item);
    if (type == "compaction" || type == "compaction_summary" || type == "context_compaction") {
      return read_compaction(item);
    }
    if (type == "additional_tools") {
      for (const Fields& tool : item.children("tools")) define_tool(tool, roster_);
    } else if (const Json payload = payload_of(item); !payload.empty() && type != "mcp_list_tools") {
      conversation_.add_instructions("developer", {{fmt::format("{}: {}", type, to_text(payload))}},
                                     item.path());
    }
  }

 private:
  std::string read_text_only(const Fields& item, std::string_view key, std::string_view separator) {
    std::string text;
    for (const ContentPart& part : conversation_.set_images_aside(read_content(item, key))) {
      text.append(text.empty() ? "" : separator).append(part.text);
    }
    return text;
  }

  void read_message(const Fields& item) {
    const std::string role = item.required_string("role");
    if (role == "user") {
      conversation_.add_question(read_content(item, "content"), item.path());
    } else if (role == "assistant") {
      conversation_.add_answer(read_text_only(item, "content", ""), item.path());
    } else if (role == "system" || role == "developer") {
      conversation_.add_instructions(role, read_content(item, "content"), item.path());
    } else {
      item.reject("role", R"("user", "assistant", "system" or "developer")", role);
    }
  }

  // Of another vendor's reasoning only the summary can be read.
  void read_reasoning(const Fields& item) {
    const char* key = item.differs("content", "[]") ? "content" : "summary";
    if (item.has(key)) conversation_.add_reasoning(read_text_only(item, key, "\n\n"), item.path());
  }

  void read_call(const Fields& item, std::string_view type) {
    Json arguments = type == "function_call" ? Json(item.required_string("arguments"))
                                             : Json{{kCustomInput, item.required_string("input")}};
    conversation_.add_call(item.required_string("call_id"), function_name(item), std::move(arguments),
                           item.path());
  }

  // To the model it is a function with the name of the tool's type.
  void read_built_in_call(const Fields& item, std::string_view type) {
    const std::string name(type.substr(0, type.rfind("_call")));
    const std::string id = item.string("call_id").value_or(item.string("id").value_or(name));
    Json arguments = payload_of(item);
    if (name == "tool_search") {
      latest_search_id_ = id;
      arguments = arguments.value("arguments", Json::object());
    }
    if (item.has("call_id") || name == "tool_search" || name == "local_shell") {
      return conversation_.add_call(id, name, std::move(arguments), item.path());
    }
    Json result = {{"status", item.string("status").value_or("completed")}};
    for (const char* key : kHostedResults) {
      if (arguments.contains(key)) result[key] = std::move(arguments[key]);
      arguments.erase(key);
    }
    if (name == "image_generation" && result.contains("result")) {
      result["result"] = note_on_unread("An image");
    }
    conversation_.add_call(id, name, std::move(arguments), item.path());
    conversation_.add_result(id, {{to_text(result)}}, item.path());
  }

  void read_output(const Fields& item, std::string_view type) {
    const bool has_output = item.has("output") || type == "function_call_output";
    Content content = has_output ? read_content(item, "output") : Content();
    if (item.has("result")) content = read_content(item, "result");
    if (item.string("status") == "failed") content.insert(content.begin(), {"The tool failed."});

    std::optional<std::string> call_id = item.string("call_id");
    if (!call_id && type == "local_shell_call_output") call_id = item.string("id");
    if (call_id) return conversation_.add_result(*call_id, std::move(content), item.path());
    // Codex passes on what a tool says of its own accord in this way.
    content = conversation_.set_images_aside(std::move(content));
    content.insert(content.begin(),
                   {item.has("name") ? function_name(item) + " returned:" : "A tool returned:"});
    conversation_.add_question(std::move(content), item.path());
  }

  void read_found_tools(const Fields& item) {
    std::vector<std::string> names;
    for (const Fields& tool : item.children("tools")) {
      std::ranges::move(define_tool(tool, roster_), std::back_inserter(names));
    }
    const std::string text = names.empty()
                                 ? "No tool was found."
                                 : fmt::format("These tools can now be called: {}", fmt::join(names, ", "));
    conversation_.add_result(item.string("call_id").value_or(latest_search_id_), {{text}}, item.path());
  }

  void read_agent_message(const Fields& item) {
    Content content = conversation_.set_images_aside(read_content(item, "content"));
    content.insert(content.begin(), {fmt::format("A message from {} to {}:", item.required_string("author"),
                                                 item.required_string("recipient"))});
    conversation_.add_question(std::move(content), item.path());
  }

  void read_update(const Fields& item) {
    for (const auto& [object, key] : {std::pair("reasoning", "effort"), {"text", "format"}}) {
      const std::optional<Fields> change = item.object(object);
      if (change && change->has(key)) chat_.set_member(object, key, *change->find(key));
    }
    if (const std::optional<Fields> change = item.object("tools")) update_tools(*change, roster_);
  }

  // The client has dropped what it stands for.
  void read_compaction(const Fields& item) {
    const std::optional<std::string> content = item.string("encrypted_content");
    if (!content) return;
    conversation_.add_summary(content->starts_with(kSummaryMark) ? content->substr(kSummaryMark.size())
                                                                 : note_on_unread("An encrypted summary"),
                              item.path());
  }

  ChatRequest& chat_;
  Conversation& conversation_;
  ToolRoster& roster_;
  std::string latest_search_id_;  // a search that a server ran has no id in its output
};

}  // namespace

bool asks_for_compaction(std::span<const Fields> items) {
  return !items.empty() && items.back().string("type") == "compaction_trigger";
}

void read_history(std::span<const Fields> items, ChatRequest& chat, ToolRoster& roster) {
  HistoryReader reader(chat, roster);
  for (const Fields& item : items) reader.read(item);
  if (asks_for_compaction(items)) {
    chat.conversation().add_question({{kRequestForSummary}}, items.back().path());
  } else if (!items.empty() && items.back().string("status").value_or("completed") != "completed") {
    chat.continue_answer();
  }
}

}  // namespace moraine::responses

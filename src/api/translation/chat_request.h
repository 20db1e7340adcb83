#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "api/fields.h"
#include "api/served_model.h"
#include "api/task.h"
#include "api/translation/conversation.h"

namespace moraine {

// The chat completion that a request of another protocol stands for. Its errors name the client's fields.
class ChatRequest {
 public:
  // Fields that are not the protocol's `own` mean what they do in a chat. `history` is the one with the
  // messages.
  ChatRequest(ServedModel& model, const Fields& request, std::string_view history,
              std::initializer_list<std::string_view> own);

  Conversation& conversation() { return conversation_; }

  // Sets a field of the chat from what the client has at `path`.
  void set(const std::string& field, Json value, std::string path);

  void set_thinking(bool thinks);
  void set_schema(const Fields& format);
  void continue_answer();

  void add_tool(const Fields& tool, const std::string& name, const std::optional<std::string>& description,
                const Json* parameters);
  void force_tool(const std::string& name);

  // For one that only its vendor's servers can run.
  void skip_tool(const Fields& tool);

  // The limit is in the field `max_tokens_key`. Agents ask for 64,000 whatever the model, so it is cut to
  // fit.
  Task task(std::string_view max_tokens_key);

  size_t count_tokens();

 private:
  template <typename Read>
  auto read_as_chat(const Read& read);

  void rename_field(Failure& failure) const;

  ServedModel& model_;
  const Fields& request_;
  std::string history_;
  Conversation conversation_;
  Json chat_;
  Json::array_t tools_;
  // In the chat, and for the client. The narrower come later.
  std::vector<std::pair<std::string, std::string>> paths_;
  std::vector<std::string> skipped_tools_;
};

// The object that a call's arguments spell, or else one that holds them as text, under Anthropic's key for
// that.
Json arguments_as_object(const std::string& arguments);

}  // namespace moraine

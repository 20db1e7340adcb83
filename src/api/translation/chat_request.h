#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "api/fields.h"
#include "api/openai/requests.h"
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

  // Sets a member of an object in the chat. The client's own, if any, must be an object too.
  void set_member(const std::string& object, const std::string& key, Json value);

  void continue_answer();

  // As the conversation's, and asks the template to show what is kept.
  void keep_reasoning(int num_turns);

  // For an edit that is not implemented, and is to shorten a prompt of more than `num_tokens`.
  void refuse_edit_beyond(int num_tokens, const Fields& edit);

  void add_tool(const Fields& tool, const std::string& name, const std::optional<std::string>& description,
                const Json* parameters);
  void enforce_parameters(const std::string& name, Json parameters);
  void force_tool(const std::string& name);

  // For one that only its vendor's servers can run.
  void skip_tool(const Fields& tool);

  // Agents ask for 64,000 tokens whatever the model, so the limit is cut to fit.
  Task task();

  size_t count_tokens();

 private:
  template <typename Read>
  auto read_as_chat(const Read& read);

  void refuse_forcing_skipped_tool() const;
  void rename_field(Failure& failure) const;

  ServedModel& model_;
  const Fields& request_;
  std::string history_;
  Conversation conversation_;
  Json chat_;
  Json::array_t tools_;
  // In the chat, and for the client. The narrower come later.
  std::vector<std::pair<std::string, std::string>> paths_;
  std::vector<Fields> skipped_tools_;
  std::optional<std::string> forced_tool_;
  std::vector<std::pair<int, std::string>> missing_edits_;  // each with its threshold and path
  openai::ChatTerms terms_{.cuts_limit_to_fit = true};
};

// Whether the model itself may call a tool, and not only a program that its vendor runs.
bool is_for_the_model(const Fields& tool);

// The complaint about a choice of a tool that only its vendor's servers can run.
std::string forces_hosted_tool(std::string_view name);

}  // namespace moraine

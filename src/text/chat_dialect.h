#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "base/json_fwd.h"
#include "text/output/formats.h"

namespace moraine {

// What stands in the content of an assistant message that calls tools.
enum class CallContent { empty, null, absent, text };

struct ContentForms {
  bool string = true;
  bool parts = false;
};

// The form in which one template wants its messages. Where a template refuses every form, this says that all
// are fine, so that a client gets the refusal in the template's own words.
struct ChatDialect {
  // By role. A role that is not here takes what the user's does.
  std::map<std::string, ContentForms> content_forms;
  ContentForms content_forms_of(const std::string& role) const;

  bool takes_system = true;
  bool takes_developer = true;
  bool takes_late_system = true;
  bool takes_several_systems = true;
  bool takes_any_call_id = true;  // Mistral's want nine letters or digits
  bool takes_parallel_calls = true;
  bool takes_object_arguments = true;
  bool takes_string_arguments = true;
  std::set<CallContent> call_contents = {CallContent::empty, CallContent::text};  // never empty
  bool takes_undescribed_tools = true;
  bool takes_tools_without_properties = true;
  bool takes_any_default = true;            // of a choice; otherwise only a string
  bool takes_results_in_any_order = true;   // otherwise they go in that of the calls
  bool takes_reasoning_beside_text = true;  // in a message with calls
  bool takes_results = true;
  bool takes_lone_results = true;            // that follow no call
  bool takes_results_of_other_calls = true;  // with an id that none of the calls before them has
  bool takes_call_before_question = true;
  bool takes_turns_in_any_order = true;  // otherwise the user and the assistant alternate
  bool takes_no_question = true;         // a chat in which the user says nothing
  bool takes_channel_headers = true;     // Harmony's, spelled out in the assistant's text

  // What it leaves out of the prompt without a word, in whichever form it comes.
  bool drops_tools = false;
  bool drops_tool_calls = false;
  bool drops_system_unless_user_is_last = false;
  std::function<bool(const std::string& role)> drops_role;

  // If calls would be dropped, they are written into the content as a JSON list after this, if there is one.
  std::string_view call_list_opener;
};

// Renders a conversation or throws an Error. `tools` may be a JSON null.
using ProbeRenderer = std::function<std::string(const Json& messages, const Json& tools)>;

// Finds a template's dialect by rendering small conversations and looking for their words in the prompts.
ChatDialect probe_dialect(const ProbeRenderer& render);

// Rewrites OpenAI's messages, changing only what the template would get wrong. What is malformed, or would
// still be left out, is an Error. An `instruction` is added to the system message. Calls that the template
// has no place for are written into the content in the format `calls`, if there is one.
Json translate_messages(const Json& messages, const ChatDialect& dialect, const std::string& instruction = "",
                        const ToolFormat* calls = nullptr);

// The same for the tools, which may be a JSON null.
Json translate_tools(Json tools, const ChatDialect& dialect);

// Gives a message's reasoning the names that transformers gives it.
void alias_reasoning(Json& message);

// Gives a message this text, as a string or as one part.
void set_content(Json& message, const std::string& text, const ChatDialect& dialect);

// For any kind but `text`.
void set_call_content(Json& message, CallContent content, const ChatDialect& dialect);

}  // namespace moraine

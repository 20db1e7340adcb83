#pragma once

#include <string_view>
#include <vector>

namespace moraine {

// Alternatives, of which the first that matches counts. White space may stand between the markers of a call.
using Markers = std::vector<std::string_view>;

enum class CallIdStyle {
  any,
  nine_characters,  // Mistral's
  numbered_name,    // Kimi's functions.NAME:0, which the model writes itself
};

// What counts as a call although no opener precedes it, provided that it names a declared tool.
enum class UnmarkedCalls {
  none,
  list,     // of JSON objects, at the start of the answer
  objects,  // at the start of the answer, or with their arguments anywhere in it
};

// One way to write calls, for a model that is made to: the opener, before_name, a name, after_name, the
// arguments, and then `end`, or `between` and the next name. Each space and line break may be left out, but
// for one between two letters.
struct CallSpelling {
  std::string_view opener;
  std::string_view before_name;
  std::string_view after_name;
  std::string_view between;
  std::string_view end;
  std::string_view lead;  // the white space before an opener that starts the answer
};

// How a family writes a tool call: an opener, then either a JSON object with a name and arguments, or a name
// that is followed by a JSON object, by one in Gemma's notation, or by tagged values.
struct ToolFormat {
  Markers names;  // for --tool-call-parser
  Markers clues;  // its chat templates contain all of these

  bool is_harmony = false;  // each call is a message of its own, and the markers below are not used

  Markers openers;
  UnmarkedCalls unmarked = UnmarkedCalls::none;
  Markers before_name;
  Markers after_name;
  Markers before_id;  // a word that follows the name, and is not needed
  bool quotes_names = false;

  std::string_view quote;  // around each string, if the arguments are in Gemma's notation

  Markers before_key;
  Markers after_key;
  std::string_view after_string_key;  // those of `after_key` that say what the value is, if any do
  std::string_view after_json_key;
  Markers before_value;
  Markers after_value;
  Markers after_arguments;  // also stands for none at all

  Markers closers;    // whatever else follows a call
  Markers turn_ends;  // tokens that end a turn, which the configs may not list
  CallIdStyle ids = CallIdStyle::any;

  // Where the templates have no place for earlier calls: the opener of a JSON list of them, in the content.
  std::string_view history_opener;

  std::vector<CallSpelling> spellings;

  Markers all_markers() const;
};

struct ReasoningFormat {
  Markers names;  // for --reasoning-parser
  std::string_view open;
  std::string_view close;
  std::string_view label;   // follows `open`, and is no part of the reasoning
  bool is_harmony = false;  // any message of the turn may be reasoning
};

// Either is null where the output has no such thing.
struct OutputFormat {
  const ToolFormat* tools = nullptr;
  const ReasoningFormat* reasoning = nullptr;

  // Whether the output is a run of messages, each with a header.
  bool is_harmony() const { return has_harmony_calls() || has_harmony_reasoning(); }
  bool has_harmony_calls() const { return tools != nullptr && tools->is_harmony; }
  bool has_harmony_reasoning() const { return reasoning != nullptr && reasoning->is_harmony; }

  Markers all_markers() const;
  Markers turn_ends() const;
};

const std::vector<ToolFormat>& tool_formats();
const std::vector<ReasoningFormat>& reasoning_formats();

// For forcing a call on a model that has no format of its own: plain JSON.
const ToolFormat& plain_tool_format();

// Null for "none". An unknown name is an Error that lists the known ones.
const ToolFormat* tool_format_named(std::string_view name);
const ReasoningFormat* reasoning_format_named(std::string_view name);

}  // namespace moraine

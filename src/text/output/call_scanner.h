#pragma once

#include <string>
#include <string_view>

#include "text/output/arguments.h"
#include "text/output/formats.h"
#include "text/output/gemma_object.h"
#include "text/output/json_extent.h"
#include "text/output/part.h"
#include "text/output/text_cursor.h"

namespace moraine {

// Where a call counts. If a grammar shapes the calls, it is only where the grammar does so.
enum class CallPlaces { anywhere, answer, start_of_answer };

// Splits a growing text into content and tool calls. What looks like a call is held back until it has a name
// and its arguments begin. From then on it is a call; if it goes wrong before, it is content after all.
class CallScanner {
 public:
  // Without a format, everything is content. At `start_of_answer`, so is a text that starts with no call.
  CallScanner(const ToolFormat* format, DeclaredTools tools, CallPlaces places);

  MessageParts push(std::string_view text);
  MessageParts finish(bool cut_short);

  // The input as it was written: up to the end of the latest content, and up to where it has been read.
  std::string_view through_last_content() const { return cursor_.between(0, content_end_); }
  std::string_view input() const { return cursor_.since(0); }

 private:
  struct Attempt {
    bool has_opener = true;
    bool opens_list = false;  // which has no opener
    bool amid_text = false;
    bool in_envelope = false;  // the object that holds the name and the arguments
    bool is_call = false;      // its first part has been sent
    std::string name;
    std::string id;
    std::string key;
    std::string held_arguments = "{}";  // those of an envelope, if they could not be sent as they came
    int num_values = 0;                 // tagged ones
    ArgumentTypes types;
    bool in_open_string = false;  // the tagged value's first quote has been sent
    size_t value_end = 0;
    GemmaObjectReader gemma_object;
  };

  // The states. Each returns false when it needs more text.
  using State = bool (CallScanner::*)();
  bool at_start();
  bool in_unmarked_list();
  bool in_content();
  bool after_opener();
  bool in_name();
  bool in_id();
  bool after_name();
  bool after_call();

  bool before_member();
  bool in_member_key();
  bool after_member_key();
  bool before_member_value();
  bool in_member_value();
  bool in_json_arguments();
  bool in_gemma_arguments();

  bool in_tagged_key();
  bool before_tagged_value();
  bool in_tagged_value();
  bool after_tagged_value();

  bool enter(State state);
  bool enter_envelope(bool has_opener);
  bool end_envelope();
  bool leave_attempt();
  bool skip_json_value();
  MarkerMatch take_tag();
  ArgumentTypes types_of(std::string_view key, std::string_view after_key) const;
  void end_tagged_value();
  void end_tagged_arguments();

  bool begin_call();
  void send_arguments(std::string text);
  void send_content(size_t end);

  const ToolFormat* format_;
  DeclaredTools tools_;
  CallPlaces places_;
  bool ignores_openers_;
  Markers starts_;  // of a call in the content
  TextCursor cursor_;
  State state_;
  size_t state_begin_ = 0;  // of the name, key or value that is being read, or of what is left to send of it
  size_t unsent_ = 0;       // where content would go on
  size_t content_end_ = 0;
  JsonExtent json_;
  Attempt attempt_;
  MessageParts parts_;
};

}  // namespace moraine

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "text/output/arguments.h"
#include "text/output/call_scanner.h"
#include "text/output/formats.h"
#include "text/output/harmony_scanner.h"
#include "text/output/part.h"
#include "text/output/text_cursor.h"
#include "text/tokenizer.h"

namespace moraine {

// Where the prompt leaves the model.
enum class OutputStart {
  new_message,  // it may open its reasoning
  in_reasoning,
  in_answer,
};

// `continued` is the text of the last message, if the output continues that.
OutputStart output_start(const ReasoningFormat* format, std::string_view prompt, std::string_view continued);

// The special tokens in the format's markers, which the parser has to see.
std::vector<Token> marker_tokens(const OutputFormat& format, const Tokenizer& tokenizer);

struct OutputRules {
  OutputFormat format;
  OutputStart start = OutputStart::new_message;
  DeclaredTools tools;
  bool include_reasoning = true;
  bool parallel_calls = true;  // otherwise only the first call is kept
  CallPlaces calls = CallPlaces::anywhere;
};

// Turns the text of one output into reasoning, content and tool calls, by the rules of
// docs/reference/tools.md. Joined with append_part(), its results do not depend on how the text was cut, and
// they take linear time.
class OutputParser {
 public:
  explicit OutputParser(OutputRules rules);

  // `text` is whole UTF-8.
  MessageParts push(std::string_view text);

  // What was held back. An output is `cut_short` if the model did not choose to end it.
  MessageParts finish(bool cut_short);

  // Whether there were calls, and the arguments of each are a whole JSON object.
  bool made_whole_calls() const;

 private:
  enum class Phase { opening, label, reasoning, answer };

  // Holds white space back until something follows it.
  struct Trimmer {
    bool drops_start = true;
    std::string held;
    std::string pass(std::string_view text);
  };

  void read_opening();
  void read_label();
  void read_reasoning();
  void read_answer();
  std::string_view unread_until(size_t end);
  void end_reasoning(bool cut_short);
  void take_thoughts(MessageParts parts);
  void settle_drafts(bool are_calls);
  void take_messages(MessageParts parts);
  void take_answer(MessageParts parts);
  void send_thoughts(std::string_view all_so_far);
  void send_reasoning(std::string_view text);
  void send_call(MessagePart part);

  OutputRules rules_;
  Phase phase_ = Phase::answer;
  TextCursor cursor_;
  size_t num_read_ = 0;  // bytes that a scanner has had, or that were markers

  CallScanner thoughts_;
  size_t num_thoughts_sent_ = 0;
  MessageParts drafts_;  // the calls that the reasoning ends with, so far
  Trimmer reasoning_;

  std::optional<HarmonyScanner> messages_;  // whose content goes on to `answer_`
  CallScanner answer_;
  Trimmer content_{.drops_start = false};
  bool has_content_ = false;
  int num_calls_ = 0;
  std::vector<std::string> arguments_;  // of each call that was sent

  MessageParts parts_;
};

}  // namespace moraine

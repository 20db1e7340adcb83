#include "text/output_parser.h"

#include <algorithm>
#include <utility>

namespace moraine {
namespace {

const ToolFormat* format_of_calls_in_text(const OutputFormat& format) {
  return format.has_harmony_calls() ? nullptr : format.tools;
}

std::optional<HarmonyScanner> harmony_scanner_for(const OutputRules& rules) {
  if (!rules.format.is_harmony()) return std::nullopt;
  HarmonyScanner::Rules own{.reads_reasoning = rules.format.has_harmony_reasoning(),
                            .reads_calls = rules.format.has_harmony_calls(),
                            .tools = rules.tools,
                            .is_answer_prescribed = rules.calls == CallPlaces::start_of_answer};
  if (rules.start == OutputStart::in_answer) own.open_message = MessagePart::Kind::content;
  if (rules.start == OutputStart::in_reasoning && own.reads_reasoning) {
    own.open_message = MessagePart::Kind::reasoning;
  }
  return HarmonyScanner(std::move(own));
}

}  // namespace

OutputStart output_start(const ReasoningFormat* format, std::string_view prompt, std::string_view continued) {
  continued = trim_end(trim_start(continued));
  const OutputStart outside = continued.empty() ? OutputStart::new_message : OutputStart::in_answer;
  if (format == nullptr || continued.find(format->close) != std::string_view::npos) return outside;
  // Only the very end counts, as a user may have written a tag anywhere else.
  prompt = trim_end(prompt);
  if (prompt.ends_with(continued)) prompt = trim_end(prompt.substr(0, prompt.size() - continued.size()));
  if (const std::string_view label = trim_end(format->label); prompt.ends_with(label)) {
    prompt.remove_suffix(label.size());
  }
  return prompt.ends_with(format->open) || continued.starts_with(format->open) ? OutputStart::in_reasoning
                                                                               : outside;
}

std::vector<Token> marker_tokens(const OutputFormat& format, const Tokenizer& tokenizer) {
  std::vector<Token> special;
  for (const std::string_view marker : format.all_markers()) {
    for (const Token token : tokenizer.encode(marker, false)) {
      // A vocabulary that cannot spell the marker gives its unknown token.
      if (tokenizer.is_special(token) && marker.find(tokenizer.piece(token)) != std::string_view::npos) {
        special.push_back(token);
      }
    }
  }
  return special;
}

std::string OutputParser::Trimmer::pass(std::string_view text) {
  if (drops_start) text = trim_start(text);
  const std::string_view solid = trim_end(text);
  if (solid.empty()) {
    held += text;
    return "";
  }
  drops_start = false;
  return std::exchange(held, text.substr(solid.size())).append(solid);
}

OutputParser::OutputParser(OutputRules rules)
    : rules_(std::move(rules)),
      thoughts_(rules_.calls == CallPlaces::anywhere ? format_of_calls_in_text(rules_.format) : nullptr,
                rules_.tools, CallPlaces::answer),
      messages_(harmony_scanner_for(rules_)),
      answer_(format_of_calls_in_text(rules_.format), rules_.tools, rules_.calls) {
  const bool reasons_first = rules_.format.reasoning != nullptr && !rules_.format.has_harmony_reasoning();
  if (reasons_first && rules_.start != OutputStart::in_answer) phase_ = Phase::opening;
}

MessageParts OutputParser::push(std::string_view text) {
  cursor_.extend(text);
  if (phase_ == Phase::opening) read_opening();
  if (phase_ == Phase::label) read_label();
  if (phase_ == Phase::reasoning) read_reasoning();
  if (phase_ == Phase::answer) read_answer();
  return std::exchange(parts_, {});
}

MessageParts OutputParser::finish(bool cut_short) {
  cursor_.skip_rest();
  if (phase_ == Phase::opening ? rules_.start == OutputStart::in_reasoning : phase_ != Phase::answer) {
    take_thoughts(thoughts_.push(unread_until(cursor_.position())));
    end_reasoning(cut_short);
  }
  read_answer();
  if (messages_) take_messages(messages_->finish(cut_short));
  take_answer(answer_.finish(cut_short));
  settle_drafts(true);
  if (num_calls_ == 0) append_part(parts_, {.text = content_.held});
  return std::exchange(parts_, {});
}

bool OutputParser::made_whole_calls() const {
  return !arguments_.empty() && std::ranges::all_of(arguments_, is_json_object);
}

// A model may repeat the prompt's opening tag, or write only the closing one.
void OutputParser::read_opening() {
  if (!cursor_.skip_space()) return;
  const MarkerMatch open = cursor_.take({&rules_.format.reasoning->open, 1});
  const MarkerMatch close =
      open == MarkerMatch::no ? cursor_.take({&rules_.format.reasoning->close, 1}) : open;
  if (close == MarkerMatch::undecided) return;
  if (close == MarkerMatch::no) {
    phase_ = rules_.start == OutputStart::in_reasoning ? Phase::reasoning : Phase::answer;
    return;
  }
  num_read_ = cursor_.position();
  phase_ = Phase::label;
  if (open == MarkerMatch::no) end_reasoning(false);
}

void OutputParser::read_label() {
  const std::string_view label = trim_end(rules_.format.reasoning->label);
  if (cursor_.take({&label, 1}) == MarkerMatch::undecided) return;
  num_read_ = cursor_.position();
  phase_ = Phase::reasoning;
}

void OutputParser::read_reasoning() {
  const TextCursor::Found close = cursor_.seek({&rules_.format.reasoning->close, 1});
  take_thoughts(thoughts_.push(unread_until(close.text_end)));
  if (!close.marker) return;
  num_read_ = cursor_.position();
  end_reasoning(false);
}

void OutputParser::read_answer() {
  cursor_.skip_rest();
  const std::string_view text = unread_until(cursor_.position());
  messages_ ? take_messages(messages_->push(text)) : take_answer(answer_.push(text));
}

std::string_view OutputParser::unread_until(size_t end) {
  return cursor_.between(std::exchange(num_read_, end), end);
}

void OutputParser::end_reasoning(bool cut_short) {
  take_thoughts(thoughts_.finish(cut_short));
  const auto could_run = [&](const MessagePart& call) {
    return rules_.tools.has(call.name) && is_json_object(call.text);
  };
  if (cut_short || !std::ranges::all_of(drafts_, could_run)) settle_drafts(false);
  phase_ = Phase::answer;
  content_.drops_start = true;
}

// A call that more reasoning follows was only quoted.
void OutputParser::take_thoughts(MessageParts parts) {
  for (MessagePart& part : parts) {
    if (part.kind == MessagePart::Kind::call) {
      append_part(drafts_, std::move(part));
    } else {
      drafts_.clear();
    }
  }
  send_thoughts(thoughts_.through_last_content());
}

void OutputParser::settle_drafts(bool are_calls) {
  if (drafts_.empty()) return;
  if (are_calls) {
    for (MessagePart& call : drafts_) send_call(std::move(call));
  } else {
    send_thoughts(thoughts_.input());
  }
  drafts_.clear();
}

void OutputParser::take_messages(MessageParts parts) {
  for (MessagePart& part : parts) {
    switch (part.kind) {
      case MessagePart::Kind::reasoning: send_reasoning(part.text); break;
      case MessagePart::Kind::content: take_answer(answer_.push(part.text)); break;
      case MessagePart::Kind::call: send_call(std::move(part)); break;
    }
  }
}

void OutputParser::take_answer(MessageParts parts) {
  for (MessagePart& part : parts) {
    if (part.kind == MessagePart::Kind::call) {
      settle_drafts(false);  // or a call that was drafted and then made would run twice
      send_call(std::move(part));
      continue;
    }
    part.text = content_.pass(part.text);
    // White space is held only because a call may follow it.
    if (rules_.format.tools == nullptr) part.text += std::exchange(content_.held, {});
    if (part.text.empty()) continue;
    has_content_ = true;
    append_part(parts_, std::move(part));
  }
}

void OutputParser::send_thoughts(std::string_view all_so_far) {
  send_reasoning(all_so_far.substr(std::exchange(num_thoughts_sent_, all_so_far.size())));
}

void OutputParser::send_reasoning(std::string_view text) {
  if (rules_.include_reasoning) append_part(parts_, {MessagePart::Kind::reasoning, reasoning_.pass(text)});
}

void OutputParser::send_call(MessagePart part) {
  if (part.begins_call()) ++num_calls_;
  if (!has_content_) content_ = {};
  if (num_calls_ > 1 && !rules_.parallel_calls) return;
  arguments_.resize(num_calls_);
  arguments_.back() += part.text;
  part.call_index = num_calls_ - 1;
  append_part(parts_, std::move(part));
}

}  // namespace moraine

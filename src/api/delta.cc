#include "api/delta.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "api/ids.h"
#include "base/json.h"

namespace moraine {

void Delta::append(Delta next) {
  text += next.text;
  for (MessagePart& part : next.parts) append_part(parts, std::move(part));
  std::ranges::copy(next.output.tokens, std::back_inserter(output.tokens));
  std::ranges::move(next.output.logprobs, std::back_inserter(output.logprobs));
  output.finish = next.output.finish;
  stop_string = std::move(next.stop_string);
  stop_token = next.stop_token;
  awaits_tools = next.awaits_tools;
}

const char* to_string(FinishReason reason) {
  switch (reason) {
    case FinishReason::stop: return "stop";
    case FinishReason::length: return "length";
    case FinishReason::error: break;
  }
  return "error";
}

Json describe_progress(const PromptProgress& progress) {
  return {{"total", progress.num_tokens},
          {"cache", progress.num_cached},
          {"processed", progress.num_done},
          {"time_ms", std::chrono::round<std::chrono::milliseconds>(progress.taken).count()}};
}

DeltaDecoder::DeltaDecoder(const std::optional<TextStream>& text, const Task& task, int choice)
    : choice_(choice),
      eos_tokens_(task.eos_tokens),
      include_stop_token_(task.text.include_stop_str_in_output) {
  if (text && !task.choices[choice].pooling) text_.emplace(*text, task.choices[choice].prompt);
  if (!task.message) return;
  parser_.emplace(*task.message);
  if (const ToolFormat* format = task.message->format.tools) call_ids_ = format->ids;
}

Delta DeltaDecoder::decode(Output output) {
  Delta delta{.choice = choice_, .first = std::exchange(first_, false), .output = std::move(output)};
  if (text_) add_text(delta);
  if (parser_) add_parts(delta);
  if (delta.output.finish == FinishReason::stop && !delta.stop_string && !delta.output.tokens.empty()) {
    const Token last = delta.output.tokens.back();
    if (std::ranges::count(eos_tokens_, last) == 0) delta.stop_token = last;
  }
  return delta;
}

void DeltaDecoder::add_text(Delta& delta) {
  Output& output = delta.output;
  const bool hide_last = output.finish == FinishReason::stop && !include_stop_token_;
  const size_t num_shown = output.tokens.size() - (hide_last ? 1 : 0);

  for (size_t i = 0; i < num_shown; ++i) {
    delta.text += text_->push(output.tokens[i]);
    if (!text_->matched_stop()) continue;
    // The reply must not depend on how many tokens a step happened to bring.
    output.tokens.resize(i + 1);
    if (!output.logprobs.empty()) output.logprobs.resize(i + 1);
    break;
  }
  if (output.finish && !text_->matched_stop()) delta.text += text_->finish();

  if (const std::optional<std::string_view> stop = text_->matched_stop()) {
    delta.stop_string = *stop;
    output.finish = FinishReason::stop;
  }
}

void DeltaDecoder::add_parts(Delta& delta) {
  delta.parts = parser_->push(delta.text);
  if (delta.output.finish) {
    const bool cut_short = delta.output.finish != FinishReason::stop;
    for (MessagePart& part : parser_->finish(cut_short)) append_part(delta.parts, std::move(part));
    delta.awaits_tools = !cut_short && parser_->made_whole_calls();
  }
  for (MessagePart& part : delta.parts) {
    if (!part.begins_call() || !part.id.empty()) continue;
    part.id = call_ids_ == CallIdStyle::nine_characters ? random_id("").substr(0, 9) : random_id("call_");
  }
}

}  // namespace moraine

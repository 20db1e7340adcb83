#include "api/openai/replies.h"

#include <algorithm>
#include <ctime>

#include "api/ids.h"
#include "base/json.h"
#include "text/tokenizer/utf8.h"

namespace moraine::openai {
namespace {

constexpr const char* kDoneEvent = "data: [DONE]\n\n";

std::string event(const std::string& json) { return "data: " + json + "\n\n"; }

// JSON has no infinity, and this is the number that OpenAI sends for it.
double finite(float logprob) { return std::max(logprob, -9999.0F); }

// The `count` likeliest tokens, and the one that stands at the position.
std::vector<TokenLogprob> top_and_chosen(const PositionLogprobs& position, size_t count) {
  std::vector<TokenLogprob> entries = position.top;
  entries.resize(std::min(count, entries.size()));
  if (std::ranges::count(entries, position.chosen.token, &TokenLogprob::token) == 0) {
    entries.push_back(position.chosen);
  }
  return entries;
}

struct Usage {
  int64_t num_prompt_tokens = 0;
  int64_t num_cached_tokens = 0;
  int64_t num_output_tokens = 0;

  Json json() const {
    return {{"prompt_tokens", num_prompt_tokens},
            {"completion_tokens", num_output_tokens},
            {"total_tokens", num_prompt_tokens + num_output_tokens},
            {"prompt_tokens_details", {{"cached_tokens", num_cached_tokens}}}};
  }
};

// What the two kinds of completion share. A whole choice is written as one long delta, so that a stream adds
// up to the reply that is not streamed.
class Writer : public ReplyWriter {
 public:
  std::string closing_events() final {
    if (!form_.include_usage) return kDoneEvent;
    Json chunk = envelope(chunk_object_, Json::array());
    chunk["usage"] = total_usage_.json();
    return event(to_text(chunk)) + kDoneEvent;
  }

  std::string failure_events(const Failure& failure) final {
    return event(error_reply(failure).body) + kDoneEvent;
  }

 protected:
  Writer(ReplyForm form, std::string_view id_prefix, const char* chunk_object)
      : form_(std::move(form)),
        id_(random_id(id_prefix)),
        chunk_object_(chunk_object),
        usage_(form_.prompts.size() * form_.choices_per_prompt) {}

  const ReplyForm& form() const { return form_; }
  size_t num_choices() const { return usage_.size(); }
  const Prompt& prompt_of(const Delta& delta) const {
    return form_.prompts[delta.choice / form_.choices_per_prompt];
  }

  // Counts the delta's tokens, and adds the fields that every choice ends with.
  Json complete(Json choice, const Delta& delta) {
    count(usage_[delta.choice], delta, delta.first);
    count(total_usage_, delta, delta.first && delta.choice % form_.choices_per_prompt == 0);

    const std::optional<FinishReason>& finish = delta.output.finish;
    choice["finish_reason"] = finish ? Json(to_string(*finish)) : Json();
    if (delta.awaits_tools) choice["finish_reason"] = "tool_calls";
    choice["stop_reason"] = nullptr;
    if (delta.stop_string) choice["stop_reason"] = *delta.stop_string;
    if (delta.stop_token) choice["stop_reason"] = *delta.stop_token;
    choice["token_ids"] = form_.return_token_ids ? Json(delta.output.tokens) : Json();
    return choice;
  }

  // Adds what was asked about the prompt: to a choice of a completion, or to the top of a chat completion.
  // What was not is null, as in vLLM: the SDK has an attribute only for a field that it knows or gets.
  void describe_prompt(Json& holder, const Delta& first) const {
    holder["prompt_token_ids"] = form_.return_token_ids ? Json(prompt_of(first).tokens) : Json();
    Json& positions = holder["prompt_logprobs"];
    if (!form_.prompt_logprobs) return;
    positions.push_back(nullptr);
    for (const PositionLogprobs& position : first.output.prompt_logprobs) {
      Json& by_id = positions.emplace_back();
      for (const TokenLogprob& entry : top_and_chosen(position, *form_.prompt_logprobs)) {
        by_id[std::to_string(entry.token)] = {
            {"logprob", finite(entry.logprob)},
            {"rank", entry.rank},
            {"decoded_token", form_.tokenizer != nullptr ? Json(text_of(entry.token)) : Json()}};
      }
    }
  }

  Json whole(const char* object, Json choices) const {
    Json reply = envelope(object, std::move(choices));
    reply["usage"] = total_usage_.json();
    reply["kv_transfer_params"] = nullptr;
    return reply;
  }

  Json chunk(Json choice, const Delta& delta) const {
    Json chunk = envelope(chunk_object_, Json::array({std::move(choice)}));
    if (form_.include_usage) chunk["usage"] = form_.continuous_usage ? usage_[delta.choice].json() : Json();
    return chunk;
  }

  // A choice that has nothing but this empty field.
  std::string progress_event(const Delta& delta, const char* key, Json empty) const {
    Json progress = chunk(
        {{"index", delta.choice}, {key, std::move(empty)}, {"logprobs", nullptr}, {"finish_reason", nullptr}},
        delta);
    progress["prompt_progress"] = describe_progress(*delta.output.progress);
    return event(to_text(progress));
  }

  // How log-probabilities name a token.
  std::string label(Token token) const {
    if (form_.tokens_as_ids || form_.tokenizer == nullptr) return fmt::format("token_id:{}", token);
    return text_of(token);
  }

 private:
  // Part of a character is U+FFFD, as it will be on the wire.
  std::string text_of(Token token) const {
    const std::string_view bytes = form_.tokenizer->bytes(token);
    if (std::ranges::all_of(bytes, [](char byte) { return (byte & 0x80) == 0; })) return std::string(bytes);
    return parse_json(to_text(bytes), "a token").get<std::string>();
  }

  void count(Usage& usage, const Delta& delta, bool with_prompt) const {
    usage.num_output_tokens += delta.output.tokens.size();
    if (!with_prompt) return;
    usage.num_prompt_tokens += prompt_of(delta).tokens.size();
    usage.num_cached_tokens += delta.output.num_cached_tokens;
  }

  Json envelope(const char* object, Json choices) const {
    return {{"id", id_},
            {"object", object},
            {"created", created_},
            {"model", form_.model},
            {"choices", std::move(choices)}};
  }

  ReplyForm form_;
  std::string id_;
  const char* chunk_object_;
  std::time_t created_ = std::time(nullptr);
  std::vector<Usage> usage_;  // by choice
  Usage total_usage_;         // with each prompt counted once
};

class CompletionWriter final : public Writer {
 public:
  explicit CompletionWriter(ReplyForm form)
      : Writer(std::move(form), "cmpl-", "text_completion"), text_offsets_(num_choices()) {}

  std::string body(std::span<const Delta> deltas) override {
    Json choices = Json::array();
    for (const Delta& delta : deltas) choices.push_back(choice(delta));
    return to_text(whole("text_completion", std::move(choices)));
  }

  std::string events(const Delta& delta) override { return event(to_text(chunk(choice(delta), delta))); }
  std::string progress_events(const Delta& delta) override { return progress_event(delta, "text", ""); }

 private:
  Json choice(const Delta& delta) {
    const bool echoes = form().echo && delta.first;
    Json choice = complete({{"index", delta.choice},
                            {"text", echoes ? echo(prompt_of(delta)) + delta.text : delta.text},
                            {"logprobs", form().logprobs ? logprobs(delta, echoes) : Json()}},
                           delta);
    if (delta.first) describe_prompt(choice, delta);
    return choice;
  }

  std::string echo(const Prompt& prompt) const {
    if (prompt.text) return *prompt.text;
    return form().tokenizer != nullptr ? form().tokenizer->decode(prompt.tokens, false) : "";
  }

  Json logprobs(const Delta& delta, bool with_prompt) {
    Json tokens = Json::array();
    Json text_offsets = Json::array();
    Json token_logprobs = Json::array();
    Json top_logprobs = Json::array();
    const auto add = [&](Token token, const PositionLogprobs* position) {
      const std::string text = label(token);
      tokens.push_back(text);
      text_offsets.push_back(text_offsets_[delta.choice]);
      text_offsets_[delta.choice] += tokenization::num_characters(text);
      token_logprobs.push_back(position != nullptr ? Json(finite(position->chosen.logprob)) : Json());
      top_logprobs.push_back(position != nullptr ? top_by_label(*position) : Json());
    };
    if (with_prompt) {
      add(prompt_of(delta).tokens.front(), nullptr);
      for (const PositionLogprobs& position : delta.output.prompt_logprobs) {
        add(position.chosen.token, &position);
      }
    }
    for (const PositionLogprobs& position : delta.output.logprobs) add(position.chosen.token, &position);
    return {{"text_offset", std::move(text_offsets)},
            {"token_logprobs", std::move(token_logprobs)},
            {"tokens", std::move(tokens)},
            {"top_logprobs", std::move(top_logprobs)}};
  }

  // Of two tokens with one label the likelier stays: lm-eval tells a greedy answer by the largest value.
  Json top_by_label(const PositionLogprobs& position) const {
    Json top = Json::object();
    for (const TokenLogprob& entry : top_and_chosen(position, *form().logprobs)) {
      top.emplace(label(entry.token), finite(entry.logprob));
    }
    return top;
  }

  std::vector<int64_t> text_offsets_;  // by choice, in characters
};

class ChatWriter final : public Writer {
 public:
  ChatWriter(ReplyForm form, OutputFormat format)
      : Writer(std::move(form), "chatcmpl-", "chat.completion.chunk"),
        format_(format),
        has_answered_(num_choices()) {}

  std::string body(std::span<const Delta> deltas) override {
    Json choices = Json::array();
    for (const Delta& delta : deltas) {
      Json message = empty_message();
      message.update(fields_of(delta, false));
      choices.push_back(choice(delta, "message", std::move(message)));
    }
    Json reply = whole("chat.completion", std::move(choices));
    describe_prompt(reply, deltas.front());
    return to_text(reply);
  }

  // The role waits for the first token, because benchmarks take the first chunk for it.
  std::string events(const Delta& delta) override {
    const Json content = chunk(choice(delta, "delta", fields_of(delta, true)), delta);
    if (!delta.first) return event(to_text(content));
    Json role = chunk({{"index", delta.choice},
                       {"delta", empty_message()},
                       {"logprobs", nullptr},
                       {"finish_reason", nullptr}},
                      delta);
    describe_prompt(role, delta);
    return event(to_text(role)) + event(to_text(content));
  }

  std::string progress_events(const Delta& delta) override {
    return progress_event(delta, "delta", Json::object());
  }

 private:
  Json empty_message() const {
    return {{"role", "assistant"},
            {"content", format_.tools != nullptr ? Json() : Json("")},
            {"reasoning", nullptr},
            {"reasoning_content", nullptr}};
  }

  // The content stays null only in a message that is nothing but calls.
  Json fields_of(const Delta& delta, bool streamed) {
    std::string reasoning;
    std::string content;
    Json calls = Json::array();
    for (const MessagePart& part : delta.parts) {
      if (part.kind == MessagePart::Kind::call) {
        calls.push_back(describe_call(part, streamed));
      } else {
        (part.kind == MessagePart::Kind::content ? content : reasoning) += part.text;
      }
    }
    if (!content.empty() || !calls.empty()) has_answered_[delta.choice] = true;
    const bool ends_empty = delta.output.finish && !has_answered_[delta.choice];

    Json fields = Json::object();
    if (!content.empty() || format_.tools == nullptr || ends_empty) fields["content"] = content;
    if (!reasoning.empty()) {
      for (const char* key : {"reasoning", "reasoning_content"}) fields[key] = reasoning;
    }
    if (!calls.empty()) fields["tool_calls"] = std::move(calls);
    return fields;
  }

  static Json describe_call(const MessagePart& part, bool streamed) {
    Json call;
    if (streamed) call["index"] = part.call_index;
    if (part.begins_call()) {
      call["id"] = part.id;
      call["type"] = "function";
      call["function"]["name"] = part.name;
    }
    call["function"]["arguments"] = part.text;
    return call;
  }

  Json choice(const Delta& delta, const char* key, Json message) {
    return complete({{"index", delta.choice},
                     {key, std::move(message)},
                     {"logprobs", form().logprobs ? logprobs(delta) : Json()}},
                    delta);
  }

  Json logprobs(const Delta& delta) const {
    Json content = Json::array();
    for (const PositionLogprobs& position : delta.output.logprobs) {
      Json& top = content.emplace_back(describe(position.chosen))["top_logprobs"] = Json::array();
      for (const TokenLogprob& entry : position.top) top.push_back(describe(entry));
    }
    return {{"content", std::move(content)}};
  }

  Json describe(const TokenLogprob& entry) const {
    Json bytes = Json::array();
    for (const unsigned char byte : form().tokenizer->bytes(entry.token)) bytes.push_back(byte);
    return {{"token", label(entry.token)}, {"logprob", finite(entry.logprob)}, {"bytes", std::move(bytes)}};
  }

  OutputFormat format_;
  std::vector<bool> has_answered_;  // by choice: with content or a call
};

}  // namespace

std::unique_ptr<ReplyWriter> completion_writer(ReplyForm form) {
  return std::make_unique<CompletionWriter>(std::move(form));
}

std::unique_ptr<ReplyWriter> chat_writer(ReplyForm form, OutputFormat format) {
  return std::make_unique<ChatWriter>(std::move(form), format);
}

}  // namespace moraine::openai

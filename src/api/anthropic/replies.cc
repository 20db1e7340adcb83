#include "api/anthropic/replies.h"

#include "api/ids.h"
#include "api/translation/block_writer.h"

namespace moraine::anthropic {
namespace {

using Kind = MessagePart::Kind;

// Nothing checks it. It is not empty because a client may then take the block for a broken one.
constexpr const char* kSignature = "unsigned";

class MessageWriter final : public BlockWriter {
 public:
  MessageWriter(std::string model, Toolsets toolsets, const Task& task)
      : BlockWriter(task), model_(std::move(model)), toolsets_(std::move(toolsets)) {}

  std::string closing_events() override {
    return typed_event("message_delta", {{"delta", ending()}, {"usage", usage()}}) +
           typed_event("message_stop", Json::object());
  }

  std::string failure_events(const Failure& failure) override {
    return fmt::format("event: error\ndata: {}\n\n", error_reply(failure, "/v1/messages").body);
  }

  std::string keep_alive() override { return typed_event("ping", Json::object()); }

  std::string progress_events(const Delta& delta) override {
    return typed_event("ping", {{"prompt_progress", describe_progress(*delta.output.progress)}});
  }

 private:
  Json whole() override {
    Json reply = empty_message();
    for (const MessagePart& part : so_far().parts) reply["content"].push_back(block(part, true));
    reply.update(ending());
    return reply;
  }

  // It waits for the first token, as only then is it known how much of the prompt was cached.
  std::string begin() override {
    Json message = empty_message();
    message["usage"]["output_tokens"] = 0;
    return typed_event("message_start", {{"message", std::move(message)}});
  }

  std::string open_block() override {
    return typed_event("content_block_start",
                       {{"index", last_index()}, {"content_block", block(so_far().parts.back(), false)}});
  }

  std::string fill_block(const std::string& text) override {
    switch (so_far().parts.back().kind) {
      case Kind::reasoning: return block_delta("thinking_delta", "thinking", text);
      case Kind::content: return block_delta("text_delta", "text", text);
      case Kind::call: break;
    }
    return block_delta("input_json_delta", "partial_json", text);
  }

  std::string close_block(bool /*cut_short*/) override {
    const bool is_signed = so_far().parts.back().kind == Kind::reasoning;
    return (is_signed ? block_delta("signature_delta", "signature", kSignature) : "") +
           typed_event("content_block_stop", {{"index", last_index()}});
  }

  std::string block_delta(const char* type, const char* key, const std::string& text) const {
    return typed_event("content_block_delta",
                       {{"index", last_index()}, {"delta", {{"type", type}, {key, text}}}});
  }

  Json block(const MessagePart& part, bool is_whole) const {
    switch (part.kind) {
      case Kind::reasoning:
        return {{"type", "thinking"}, {"thinking", part.text}, {"signature", is_whole ? kSignature : ""}};
      case Kind::content: return {{"type", "text"}, {"text", part.text}};
      case Kind::call: break;
    }
    Json call = {{"type", "tool_use"},
                 {"id", part.id},
                 {"name", part.name},
                 {"input", is_whole ? arguments_as_object(part.text) : Json::object()}};
    for (const std::string& toolset : toolsets_) {
      const std::string prefix = qualified_name(toolset, "");
      if (part.name.starts_with(prefix)) {
        call.update({{"name", part.name.substr(prefix.size())}, {"toolset_name", toolset}});
      }
    }
    return call;
  }

  Json empty_message() const {
    return {{"id", id_},
            {"type", "message"},
            {"role", "assistant"},
            {"model", model_},
            {"content", Json::array()},
            {"stop_reason", nullptr},
            {"stop_sequence", nullptr},
            {"usage", usage()}};
  }

  Json ending() const {
    const auto because = [](const char* reason, Json sequence = nullptr) {
      return Json{{"stop_reason", reason}, {"stop_sequence", std::move(sequence)}};
    };
    if (so_far().awaits_tools) return because("tool_use");
    if (so_far().stop_string) return because("stop_sequence", *so_far().stop_string);
    return because(was_cut_short() ? "max_tokens" : "end_turn");
  }

  // Unlike OpenAI's, these three counts of input add up to the prompt.
  Json usage() const {
    const Output& output = so_far().output;
    return {{"input_tokens", num_prompt_tokens() - output.num_cached_tokens},
            {"cache_creation_input_tokens", 0},
            {"cache_read_input_tokens", output.num_cached_tokens},
            {"output_tokens", output.tokens.size()}};
  }

  std::string model_;
  Toolsets toolsets_;
  std::string id_ = random_id("msg_");
};

}  // namespace

std::unique_ptr<ReplyWriter> message_writer(std::string model, Toolsets toolsets, const Task& task) {
  return std::make_unique<MessageWriter>(std::move(model), std::move(toolsets), task);
}

}  // namespace moraine::anthropic

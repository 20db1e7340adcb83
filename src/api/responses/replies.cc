#include "api/responses/replies.h"

#include <ctime>
#include <utility>

#include "api/ids.h"
#include "api/params/common.h"
#include "api/responses/history.h"
#include "api/translation/block_writer.h"

namespace moraine::responses {
namespace {

using Kind = MessagePart::Kind;

// A response before any output. It repeats the settings of its request.
Json empty_response(const ServedModel& model, const Fields& request, Json tools, const Task& task) {
  const SamplingParams& sampling = task.choices.front().sampling;
  const auto shortest = [](float number) { return parse_json(fmt::format("{}", number), "a number"); };
  Json response = {{"id", random_id("resp_")},
                   {"object", "response"},
                   {"created_at", std::time(nullptr)},
                   {"status", "in_progress"},
                   {"error", nullptr},
                   {"incomplete_details", nullptr},
                   {"model", answering_name(model, request)},
                   {"output", Json::array()},
                   {"usage", nullptr},
                   {"truncation", "disabled"},
                   {"temperature", shortest(sampling.temperature)},
                   {"top_p", shortest(sampling.top_p)},
                   {"tools", std::move(tools)}};
  const Json defaults = {{"instructions", nullptr},
                         {"max_output_tokens", nullptr},
                         {"metadata", Json::object()},
                         {"parallel_tool_calls", true},
                         {"reasoning", nullptr},
                         {"text", {{"format", {{"type", "text"}}}}},
                         {"tool_choice", "auto"},
                         {"previous_response_id", nullptr},
                         {"store", true}};
  for (const auto& [key, usual] : defaults.items()) {
    response[key] = request.has(key) ? *request.find(key) : usual;
  }
  return response;
}

// What a model wrote for a custom tool. If it did not keep to the one argument, the tool gets all of it.
std::string custom_input(const std::string& arguments) {
  const Json object = arguments_as_object(arguments);
  const auto input = object.find(kCustomInput);
  return input != object.end() && input->is_string() ? input->get<std::string>() : arguments;
}

Json built_in_call(const std::string& tool, const MessagePart& part) {
  Json call = arguments_as_object(part.text);
  if (tool == "tool_search") call = {{"arguments", std::move(call)}, {"execution", "client"}};
  if (tool == "computer") call["pending_safety_checks"] = Json::array();
  call.update({{"type", tool + "_call"}, {"call_id", part.id}});
  return call;
}

Json content_part(const MessagePart& part) {
  if (part.kind == Kind::reasoning) return {{"type", "reasoning_text"}, {"text", part.text}};
  return {{"type", "output_text"},
          {"text", part.text},
          {"annotations", Json::array()},
          {"logprobs", Json::array()}};
}

class ResponseWriter final : public BlockWriter {
 public:
  ResponseWriter(const ServedModel& model, const Fields& request, ResponseForm form, const Task& task)
      : BlockWriter(task),
        tokenizer_(model.tokenizer()),
        reasoning_format_(task.message->format.reasoning),
        form_(std::move(form)),
        response_(empty_response(model, request, std::move(form_.toolbox.declarations), task)) {}

  std::string closing_events() override {
    conclude();
    return response_event("response." + response_["status"].get<std::string>());
  }

  std::string failure_events(const Failure& failure) override {
    const std::string opening = begin();
    response_["status"] = "failed";
    // Codex tries again after the second, and not after the first.
    response_["error"] = {{"code", failure.status < 500 ? "invalid_prompt" : "server_error"},
                          {"message", failure.message}};
    return opening + response_event("response.failed");
  }

  std::string progress_events(const Delta& delta) override {
    const std::string opening = begin();
    return opening +
           event("response.in_progress",
                 {{"response", response_}, {"prompt_progress", describe_progress(*delta.output.progress)}});
  }

  // Codex times the gaps between events, and a comment is none.
  std::string keep_alive() override {
    return num_events_ == 0 ? begin() : response_event("response.in_progress");
  }

 private:
  Json whole() override {
    for (size_t i = 0; i < so_far().parts.size(); ++i) finish_item(i, i == last_index() && was_cut_short());
    conclude();
    return std::move(response_);
  }

  std::string begin() override {
    if (num_events_ > 0) return "";
    const std::string created = response_event("response.created");
    return created + response_event("response.in_progress");
  }

  std::string open_block() override {
    const MessagePart& part = so_far().parts.back();
    if (comes_whole(part)) return "";
    std::string events = added_event(item(last_index(), "in_progress"));
    if (part.kind != Kind::call) {
      events += item_event("response.content_part.added", "part", content_part(part));
    }
    return events;
  }

  // A custom tool's input is inside the arguments, so it comes at once when those are whole.
  std::string fill_block(const std::string& text) override {
    const MessagePart& part = so_far().parts.back();
    return is_custom(part) || comes_whole(part) ? "" : item_event(stream_of(part) + ".delta", "delta", text);
  }

  std::string close_block(bool cut_short) override {
    const MessagePart& part = so_far().parts.back();
    const Json& done = finish_item(last_index(), cut_short);
    const std::string stream = stream_of(part);
    std::string events;
    if (comes_whole(part)) {
      events += added_event(done);
    } else if (is_custom(part)) {
      events += item_event(stream + ".delta", "delta", done["input"]);
      events += item_event(stream + ".done", "input", done["input"]);
    } else if (part.kind == Kind::call) {
      events += item_event(stream + ".done", "arguments", part.text);
    } else {
      events += item_event(stream + ".done", "text", part.text);
      events += item_event("response.content_part.done", "part", content_part(part));
    }
    return events + event("response.output_item.done", {{"output_index", last_index()}, {"item", done}});
  }

  ToolIdentity identity_of(const MessagePart& call) const {
    const auto found = form_.toolbox.by_function.find(call.name);
    return found != form_.toolbox.by_function.end() ? found->second : ToolIdentity{call.name};
  }

  bool is_custom(const MessagePart& part) const {
    return part.kind == Kind::call && identity_of(part).kind == ToolIdentity::Kind::custom;
  }

  // Whether its item has no events for a piece of it.
  bool comes_whole(const MessagePart& part) const {
    if (part.kind == Kind::call) return identity_of(part).kind == ToolIdentity::Kind::built_in;
    return part.kind == Kind::content && form_.is_compaction;
  }

  std::string stream_of(const MessagePart& part) const {
    if (part.kind == Kind::reasoning) return "response.reasoning_text";
    if (part.kind == Kind::content) return "response.output_text";
    return is_custom(part) ? "response.custom_tool_call_input" : "response.function_call_arguments";
  }

  std::string item_id(size_t index) const {
    const MessagePart& part = so_far().parts[index];
    const char* call_prefix = is_custom(part) ? "ctc" : "fc";
    const char* text_prefix = part.kind == Kind::reasoning ? "rs" : "msg";
    return fmt::format("{}_{}{}", part.kind == Kind::call ? call_prefix : text_prefix, item_id_stem_, index);
  }

  Json item(size_t index, std::string_view status) const {
    const MessagePart& part = so_far().parts[index];
    if (part.kind == Kind::content && form_.is_compaction) {
      return {{"id", item_id(index)},
              {"type", "compaction"},
              {"encrypted_content", std::string(kSummaryMark) + part.text}};
    }
    Json item = {{"id", item_id(index)}, {"status", status}};
    if (part.kind != Kind::call) {
      item.update(part.kind == Kind::reasoning ? Json{{"type", "reasoning"}, {"summary", Json::array()}}
                                               : Json{{"type", "message"}, {"role", "assistant"}});
      item["content"] = status == "in_progress" ? Json::array() : Json::array({content_part(part)});
      return item;
    }
    const ToolIdentity tool = identity_of(part);
    // The item of a built-in tool has no form for half of a call.
    if (tool.kind == ToolIdentity::Kind::built_in && status == "completed") {
      Json call = built_in_call(tool.name, part);
      call.update(item);
      return call;
    }
    item.update(is_custom(part) ? Json{{"type", "custom_tool_call"}, {"input", custom_input(part.text)}}
                                : Json{{"type", "function_call"}, {"arguments", part.text}});
    item.update({{"call_id", part.id}, {"name", tool.name}});
    if (!tool.name_space.empty()) item["namespace"] = tool.name_space;
    return item;
  }

  const Json& finish_item(size_t index, bool cut_short) {
    const MessagePart& part = so_far().parts[index];
    const bool is_broken = part.kind == Kind::call && !is_json_object(part.text);
    return response_["output"].emplace_back(item(index, cut_short || is_broken ? "incomplete" : "completed"));
  }

  void conclude() {
    const Output& output = so_far().output;
    const bool is_incomplete = was_cut_short() && !only_warms_cache();
    response_["status"] = is_incomplete ? "incomplete" : "completed";
    if (is_incomplete) response_["incomplete_details"] = {{"reason", "max_output_tokens"}};
    response_["usage"] = {
        {"input_tokens", num_prompt_tokens()},
        {"input_tokens_details", {{"cached_tokens", output.num_cached_tokens}, {"cache_write_tokens", 0}}},
        {"output_tokens", output.tokens.size()},
        {"output_tokens_details", {{"reasoning_tokens", count_reasoning_tokens()}}},
        {"total_tokens", num_prompt_tokens() + output.tokens.size()}};
    if (form_.store) form_.store(response_);
  }

  // Up to and with the marker that closes the reasoning.
  size_t count_reasoning_tokens() const {
    if (so_far().parts.empty() || so_far().parts.front().kind != Kind::reasoning) return 0;
    const std::string_view marker = reasoning_format_->close;
    std::string tail;
    size_t count = 0;
    for (const Token token : so_far().output.tokens) {
      if (tail.find(marker) != std::string::npos) break;
      tail.erase(0, tail.size() - std::min(tail.size(), marker.size()));
      tail += tokenizer_.bytes(token);
      ++count;
    }
    return count;
  }

  std::string event(std::string_view type, Json fields) {
    fields["sequence_number"] = num_events_++;
    return typed_event(type, fields);
  }

  std::string response_event(std::string_view type) { return event(type, {{"response", response_}}); }

  std::string added_event(const Json& item) {
    return event("response.output_item.added", {{"output_index", last_index()}, {"item", item}});
  }

  std::string item_event(const std::string& type, const char* key, Json value) {
    Json fields = {
        {"item_id", item_id(last_index())}, {"output_index", last_index()}, {key, std::move(value)}};
    if (so_far().parts.back().kind != Kind::call) fields["content_index"] = 0;
    if (type.starts_with("response.output_text")) fields["logprobs"] = Json::array();
    return event(type, std::move(fields));
  }

  const Tokenizer& tokenizer_;
  const ReasoningFormat* reasoning_format_;
  ResponseForm form_;
  Json response_;  // with the items that are finished
  std::string item_id_stem_ = random_id("");
  int num_events_ = 0;
};

}  // namespace

std::unique_ptr<ReplyWriter> response_writer(const ServedModel& model, const Fields& request,
                                             ResponseForm form, const Task& task) {
  return std::make_unique<ResponseWriter>(model, request, std::move(form), task);
}

}  // namespace moraine::responses

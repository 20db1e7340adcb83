#include "api/responses/requests.h"

#include <algorithm>
#include <limits>

#include "api/responses/history.h"
#include "api/responses/input.h"
#include "api/responses/replies.h"
#include "api/responses/tools.h"

namespace moraine::responses {
namespace {

void refuse_missing_features(const Fields& request) {
  for (const char* field : {"conversation", "prompt"}) {
    if (request.has(field)) {
      request.reject(field, R"(is not supported; use "input" and "previous_response_id")");
    }
  }
  if (request.boolean("background").value_or(false)) {
    request.reject("background", R"(is not supported; use "stream")");
  }
  if (std::ranges::count(request.strings("include"), "message.output_text.logprobs") > 0) {
    request.reject("include", "asks for log-probabilities, which are supported in /v1/chat/completions only");
  }
}

void read_reasoning_context(const Fields& request, ChatRequest& chat) {
  const std::optional<Fields> reasoning = request.object("reasoning");
  const std::string context = reasoning ? reasoning->string("context").value_or("auto") : "auto";
  if (context == "auto") return;
  if (context != "current_turn" && context != "all_turns") {
    reasoning->reject("context", R"("auto", "current_turn" or "all_turns")", context);
  }
  chat.keep_reasoning(context == "all_turns" ? std::numeric_limits<int>::max() : 0);
  chat.set_member("reasoning", "context", nullptr);
}

std::pair<ChatRequest, ResponseForm> translate(ServedModel& model, const Fields& request,
                                               const Input& input) {
  refuse_missing_features(request);
  ChatRequest chat(model, request, "input",
                   {"instructions", "tools", "tool_choice", "context_management", "previous_response_id"});
  if (const std::string instructions = request.string("instructions").value_or(""); !instructions.empty()) {
    chat.conversation().add_instructions("system", {{instructions}}, "instructions");
  }
  ToolRoster roster = declared_tools(request);
  read_history(input.items(), chat, roster);
  ResponseForm form{offer_tools(request, roster, chat), asks_for_compaction(input.items())};
  if (form.is_compaction) chat.set("tool_choice", "none", "tool_choice");
  read_reasoning_context(request, chat);
  for (const Fields& edit : request.children("context_management")) {
    // Without a threshold it is due when the prompt does not fit, which is an error anyway.
    if (const std::optional<int> threshold = edit.integer("compact_threshold", 0)) {
      chat.refuse_edit_beyond(*threshold, edit);
    }
  }
  return {std::move(chat), std::move(form)};
}

StoredResponse after_input(StoredItems items, const Json& response) {
  const size_t num_inputs = items.size();
  items.reserve(num_inputs + response["output"].size());
  for (const Json& item : response["output"]) items.push_back(stored_item(item));
  return {response["id"].get<std::string>(), to_text(response), std::move(items), num_inputs};
}

}  // namespace

Outcome read_response(ServedModel& model, const Fields& request, const RouteContext& context) {
  const Input input(request, model.responses(), context.tenant);
  if (context.fetching == FetchPolicy::defer && input.recalls_images()) return Deferred();
  auto [chat, form] = translate(model, request, input);
  Job job{.task = chat.task()};
  if (request.boolean("store").value_or(true)) {
    form.store = [&model, tenant = std::string(context.tenant), items = input.to_store()](
                     const Json& response) { model.responses().add(tenant, after_input(items, response)); };
  }
  job.writer = response_writer(model, request, std::move(form), job.task);
  return job;
}

Outcome count_tokens(ServedModel& model, const Fields& request, const RouteContext& context) {
  const Input input(request, model.responses(), context.tenant);
  if (context.fetching == FetchPolicy::defer && input.recalls_images()) return Deferred();
  const size_t count = translate(model, request, input).first.count_tokens();
  return json_reply({{"object", "response.input_tokens"}, {"input_tokens", count}});
}

}  // namespace moraine::responses

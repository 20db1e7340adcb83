#include "api/anthropic/requests.h"

#include "api/anthropic/context_edits.h"
#include "api/anthropic/history.h"
#include "api/anthropic/replies.h"
#include "api/anthropic/tools.h"
#include "api/params/common.h"
#include "api/params/missing_features.h"

namespace moraine::anthropic {
namespace {

std::pair<ChatRequest, Toolsets> translate(ServedModel& model, const Fields& request) {
  if (request.differs("mcp_servers", "[]")) {
    request.reject("mcp_servers",
                   R"(is not supported; connect to them in the client, and send their "tools")");
  }
  if (!request.has("messages")) request.reject("messages", "is required");
  ChatRequest chat(model, request, "messages", {"system", "tools", "tool_choice", "context_management"});
  ToolRoster roster;
  for (const Fields& tool : request.children("tools")) define_tool(tool, roster);
  read_history(request, chat, roster);
  chat.continue_answer();
  Toolsets toolsets = offer_tools(request, roster, chat);
  read_context_edits(request, chat);
  return {std::move(chat), std::move(toolsets)};
}

}  // namespace

Job read_message(ServedModel& model, const Fields& request) {
  if (!request.has("max_tokens")) request.reject("max_tokens", "is required");
  require_neutral(request, "max_completion_tokens", to_text(*request.find("max_tokens")));
  auto [chat, toolsets] = translate(model, request);
  if (request.integer("max_tokens", 0) == 0) chat.set_member("prompt_cache_options", "prewarm", true);
  Job job{.task = chat.task()};
  job.writer = message_writer(answering_name(model, request), std::move(toolsets), job.task);
  return job;
}

Reply count_tokens(ServedModel& model, const Fields& request) {
  return json_reply({{"input_tokens", translate(model, request).first.count_tokens()}});
}

}  // namespace moraine::anthropic

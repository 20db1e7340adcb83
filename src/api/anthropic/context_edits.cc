#include "api/anthropic/context_edits.h"

#include <limits>

namespace moraine::anthropic {
namespace {

// Anthropic's defaults.
constexpr int kTokensBeforeClearing = 100'000;
constexpr int kTokensBeforeCompacting = 150'000;

int num_kept_turns(const Fields& edit) {
  const Json* keep = edit.find("keep");
  if (keep == nullptr) return 1;
  if (*keep == "all" || edit.required_object("keep").string("type") == "all") {
    return std::numeric_limits<int>::max();
  }
  return edit.required_object("keep").integer("value", 1).value_or(1);
}

void read_edit(const Fields& edit, ChatRequest& chat) {
  const std::string type = edit.required_string("type");
  if (type.starts_with("clear_thinking_")) return chat.keep_reasoning(num_kept_turns(edit));
  const bool compacts = type.starts_with("compact_");
  if (!compacts && !type.starts_with("clear_tool_uses_")) {
    edit.reject("type", R"("clear_thinking_*", "clear_tool_uses_*" or "compact_*")", type);
  }
  const std::optional<Fields> trigger = edit.object("trigger");
  const int usual = compacts ? kTokensBeforeCompacting : kTokensBeforeClearing;
  const int threshold = trigger ? trigger->integer("value", 0).value_or(usual) : usual;
  if (!trigger || trigger->string("type") != "tool_uses") return chat.refuse_edit_beyond(threshold, edit);
  if (chat.conversation().num_calls() > threshold) chat.refuse_edit_beyond(0, edit);
}

}  // namespace

void read_context_edits(const Fields& request, ChatRequest& chat) {
  const std::optional<Fields> management = request.object("context_management");
  if (!management) return;
  for (const Fields& edit : management->children("edits")) read_edit(edit, chat);
}

}  // namespace moraine::anthropic

#include "api/translation/block_writer.h"

#include <utility>

#include "base/json.h"

namespace moraine {

std::string BlockWriter::body(std::span<const Delta> choices) {
  so_far_ = choices.front();
  if (so_far_.parts.empty() && !only_warms_cache_) so_far_.parts.emplace_back();
  return to_text(whole());
}

std::string BlockWriter::events(const Delta& delta) {
  Delta rest = delta;
  MessageParts parts = std::exchange(rest.parts, {});
  if (delta.first) {
    so_far_ = std::move(rest);
  } else {
    so_far_.append(std::move(rest));
  }
  std::string events = delta.first ? begin() : "";
  if (only_warms_cache_) return events;

  if (delta.output.finish && parts.empty() && so_far_.parts.empty()) parts.emplace_back();
  for (MessagePart& part : parts) events += add_part(std::move(part));
  if (delta.output.finish) events += close_block(was_cut_short());
  return events;
}

std::string BlockWriter::add_part(MessagePart part) {
  MessageParts& blocks = so_far_.parts;
  const std::string text = std::exchange(part.text, {});
  std::string events;
  if (blocks.empty() || part.begins_call() || part.kind != blocks.back().kind) {
    if (!blocks.empty()) events += close_block(false);
    blocks.push_back(std::move(part));
    events += open_block();
  }
  blocks.back().text += text;
  return text.empty() ? events : events + fill_block(text);
}

std::string BlockWriter::typed_event(std::string_view type, const Json& fields) {
  Json data = {{"type", type}};
  data.update(fields);
  return fmt::format("event: {}\ndata: {}\n\n", type, to_text(data));
}

}  // namespace moraine

#pragma once

#include <string>
#include <string_view>

#include "api/job.h"
#include "base/json_fwd.h"

namespace moraine {

// For protocols whose reply is a list of blocks, each a run of reasoning, a run of text or one call, and
// whose stream opens, fills and closes one block after another. A reply has at least one block, unless the
// request only warms the cache.
class BlockWriter : public ReplyWriter {
 public:
  std::string body(std::span<const Delta> choices) final;
  std::string events(const Delta& delta) final;

 protected:
  explicit BlockWriter(const Task& task)
      : num_prompt_tokens_(task.choices.front().prompt.size()),
        only_warms_cache_(task.choices.front().max_tokens == 0) {}

  // The whole reply, once so_far() has ended.
  virtual Json whole() = 0;

  // Events. Blocks are so_far().parts, and the last three are about the last of those.
  virtual std::string begin() = 0;
  virtual std::string open_block() = 0;
  virtual std::string fill_block(const std::string& text) = 0;
  virtual std::string close_block(bool cut_short) = 0;

  const Delta& so_far() const { return so_far_; }
  size_t last_index() const { return so_far_.parts.size() - 1; }
  int num_prompt_tokens() const { return num_prompt_tokens_; }
  bool only_warms_cache() const { return only_warms_cache_; }
  bool was_cut_short() const { return so_far_.output.finish == FinishReason::length; }

  // A server-sent event that has its type as its name and as its first field.
  static std::string typed_event(std::string_view type, const Json& fields);

 private:
  std::string add_part(MessagePart part);

  int num_prompt_tokens_;
  bool only_warms_cache_;
  Delta so_far_;
};

}  // namespace moraine

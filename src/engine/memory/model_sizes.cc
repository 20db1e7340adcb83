#include "engine/memory/model_sizes.h"

#include <algorithm>

#include "engine/dtypes.h"
#include "platform/mc2_limits.h"

namespace moraine {

int64_t weight_bytes(const Model& model) {
  int64_t bytes = 0;
  for (const Graph* graph : model.graphs()) bytes += weight_bytes(*graph);
  return bytes;
}

int64_t cache_bytes_per_token(const Model& model, const EngineOptions& options) {
  const Element element = cache_element(model, options);
  return cache_bytes_per_token(model.graph, element) +
         (model.draft ? cache_bytes_per_token(*model.draft, element) : 0);
}

int64_t block_bytes(const Model& model, const EngineOptions& options, Retention group) {
  int64_t bytes = 0;
  for (const Graph* graph : model.graphs()) {
    bytes += block_bytes(*graph, group, options.cache.block_size, cache_element(model, options));
  }
  return bytes;
}

Capacity step_capacity(const Model& model, const EngineOptions& options, std::vector<CacheGroup> groups) {
  // A prompt that is being scored needs a row of logits for each token, so it goes this many at a time or
  // more.
  constexpr int kMinOutputsPerStep = 64;
  const SchedulerOptions& steps = options.scheduler;
  const StepRules rules = step_rules(model.shape, options);
  const int num_outputs = std::max(steps.max_num_seqs * options.tokens_per_request(), kMinOutputsPerStep);
  const int longest_whole =
      model.takes_whole_prompts
          ? std::min(options.model.max_model_len.value_or(model.usual_length()), model.max_positions)
          : 0;
  return {.num_tokens = std::max(steps.max_num_batched_tokens, longest_whole),
          .num_outputs = std::min(steps.max_num_batched_tokens, num_outputs),
          .block_size = options.cache.block_size,
          .cache_groups = std::move(groups),
          .cache_element = cache_element(model, options),
          .num_replicas = options.parallel.layout.data,
          .mc2_tokens = rules.mc2_capacity,
          .method_within = rules.choose(rules.mc2_capacity).method,
          .method_above = rules.choose(rules.mc2_capacity + 1).method,
          .mc2_window_mb = hccl_buffsize_mb(rules.dispatch, rules.model).value_or(0)};
}

}  // namespace moraine

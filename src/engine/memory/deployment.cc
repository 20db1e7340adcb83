#include "engine/memory/deployment.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "device/table/devices.h"
#include "engine/memory/model_sizes.h"

namespace moraine {
namespace {

int fit_length_to_cache(const Model& model, std::optional<int> max_model_len, int cache_tokens) {
  const int wanted = max_model_len.value_or(model.usual_length());
  if (wanted > model.max_positions) {
    throw Error("--max-model-len {} is more than the model's {} positions", wanted, model.max_positions);
  }
  if (wanted <= cache_tokens) return wanted;
  if (max_model_len || cache_tokens < 2) {
    throw Error(
        "the cache holds {} tokens, too few for one request of {}; lower --max-model-len, or give the cache "
        "more with --kv-cache-memory-bytes or --num-gpu-blocks-override",
        cache_tokens, wanted);
  }
  log_info("the model's length shrinks from {} to {} tokens to fit the cache", wanted, cache_tokens);
  return cache_tokens;
}

// The attention operator of an Ascend 310P takes 65,536 keys at most, in whole blocks.
int fit_length_to_platform(int length, const EngineOptions& options) {
  const int most = 65'536 / options.cache.block_size * options.cache.block_size;
  const bool is_on_310p = find_device(options.device.name).detect_platform != nullptr &&
                          parse_platform(options.parallel.platform) == Platform::ascend_310p;
  if (!is_on_310p || length <= most) return length;
  if (options.model.max_model_len) {
    throw Error("attention on 310p takes {} tokens at most; lower --max-model-len", most);
  }
  log_info("the model's length shrinks to the {} tokens that attention on 310p takes", most);
  return most;
}

}  // namespace

Deployment plan_deployment(const Model& model, const EngineOptions& options, const MemoryPlan& memory) {
  Deployment deployment{step_capacity(model, options, memory.groups)};
  deployment.max_model_len =
      fit_length_to_platform(fit_length_to_cache(model, options.model.max_model_len,
                                                 memory.longest_sequence(options.cache.block_size)),
                             options);
  deployment.max_image_tokens = std::min(memory.num_image_tokens, deployment.max_model_len);
  for (const auto [retention, num_blocks] : memory.groups) {
    if (retention.is_paged()) deployment.cache_bytes += num_blocks * block_bytes(model, options, retention);
  }
  return deployment;
}

}  // namespace moraine

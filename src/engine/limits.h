#pragma once

#include <optional>
#include <vector>

#include "checkpoint/lora/module.h"
#include "checkpoint/pooling_config.h"
#include "engine/request.h"

namespace moraine {

// What a model can be asked for. A router knows this much without loading it.
struct ModelCapabilities {
  int max_model_len = 0;  // prompt and output together; the cache always holds one request this long
  bool generates = true;
  std::optional<PoolingConfig> pooling;  // if the model is meant to embed or score
  std::vector<LoraModule> lora_modules;
};

// All that requests must keep within. It is settled at start-up.
struct EngineLimits : ModelCapabilities {
  int vocab_size = 0;
  bool reads_images = false;
  bool heeds_priority = false;

  // For requests that pool.
  int pooled_size = 0;  // the width of the embeddings, or the number of labels
  int num_token_types = 1;

  // The KV cache.
  bool has_cache = true;  // an encoder has none
  int block_size = 0;
  int num_blocks = 0;  // of the first cache group, in all replicas
};

// Throws an Error for a request that cannot run: an empty prompt, a token outside the vocabulary, or a prompt
// that leaves no room for an output. max_tokens beyond the model's length just ends there. A prompt that is
// pooled may have the whole length.
void check_request(const Request& request, const EngineLimits& limits);

}  // namespace moraine

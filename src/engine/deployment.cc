#include "engine/deployment.h"

#include <algorithm>
#include <climits>

#include "base/error.h"
#include "base/log.h"
#include "base/machine.h"
#include "device/cuda/gpu.h"
#include "graph/passes.h"

namespace moraine {
namespace {

// For the tokenizer, requests and the program itself.
constexpr int64_t kWorkingBytes = int64_t{200} << 20;

// A prompt that is being scored needs a row of logits for each token, so it goes this many at a time or more.
constexpr int kMinOutputsPerStep = 64;

int outputs_per_step(const EngineOptions& options) {
  return std::min(options.max_num_batched_tokens,
                  std::max(options.max_num_seqs * options.tokens_per_request(), kMinOutputsPerStep));
}

Capacity step_capacity(const EngineOptions& options) {
  return {.num_tokens = options.max_num_batched_tokens,
          .num_outputs = outputs_per_step(options),
          .block_size = options.block_size,
          .num_groups = options.layout.data};
}

// An estimate: an arena holds a few values as large as the largest. Of the room for rows that other ranks
// might send, about a group's worth is used.
int64_t activation_bytes(const Graph& graph, const Capacity& capacity) {
  constexpr int kValuesAlive = 3;
  int64_t largest = 0;
  for (const ValueType& type : graph.values) {
    const int64_t rows = std::min(capacity.num_rows(type.rows), capacity.num_tokens);
    largest = std::max(largest, rows * type.copies * type.width);
  }
  return kValuesAlive * largest * static_cast<int64_t>(sizeof(float));
}

int64_t spare_memory(const Model& model, const EngineOptions& options, int64_t memory_bytes,
                     int64_t activations) {
  const int64_t weights = weight_bytes(model);
  const int64_t after_weights = memory_bytes - weights - (options.on_gpu ? 0 : kWorkingBytes);
  if (after_weights > activations) return after_weights - activations;
  if (after_weights > 0) {
    throw Error(
        "a step's activations take about {}, and the weights leave {} of memory; lower "
        "--max-num-batched-tokens and --max-num-seqs",
        format_bytes(activations), format_bytes(after_weights));
  }
  throw Error("the model is too large for {} memory: its weights take {} and {} is available{}; {}{}",
              options.on_gpu ? "the GPU's" : "this machine's", format_bytes(weights),
              format_bytes(memory_bytes), options.layout.num_ranks() > 1 ? ", for each rank" : "",
              options.on_gpu ? "raise --gpu-memory-utilization or --tensor-parallel-size, or " : "",
              options.quantization == "w4a8" ? "choose a smaller model"
                                             : "try --quantization w8a8-dynamic or w4a8, or a smaller model");
}

int64_t bytes_of_block(const Model& model, const EngineOptions& options) {
  return cache_bytes_per_token(model, options) * options.block_size;
}

// Left to itself the cache takes half of a machine's spare memory, or what one request of --max-model-len
// needs. Only blocks that are used ever become resident.
int64_t wanted_blocks(const Model& model, const EngineOptions& options, int64_t spare_bytes) {
  const int64_t block_bytes = std::max<int64_t>(bytes_of_block(model, options), 1);
  const int64_t blocks_per_request =
      ceil_div(options.max_model_len.value_or(model.max_positions), options.block_size);
  if (options.num_blocks || options.kv_cache_memory_bytes) {
    const int64_t blocks =
        options.num_blocks ? *options.num_blocks : *options.kv_cache_memory_bytes / block_bytes;
    if (blocks <= spare_bytes / block_bytes) return blocks;
    throw Error("a cache of {} does not fit the {} of memory that the weights leave; lower {}",
                format_bytes(blocks * block_bytes), format_bytes(spare_bytes),
                options.num_blocks ? "--num-gpu-blocks-override" : "--kv-cache-memory-bytes");
  }
  if (options.on_gpu) return spare_bytes / block_bytes;
  const int64_t needed = options.max_model_len ? std::min(blocks_per_request, spare_bytes / block_bytes) : 0;
  return std::max(spare_bytes / 2 / block_bytes, needed);
}

int count_blocks(const Model& model, const EngineOptions& options, int64_t spare_bytes) {
  return static_cast<int>(
      std::min<int64_t>(wanted_blocks(model, options, spare_bytes), INT_MAX / options.block_size));
}

// Each request has a slot, one for each draft, and one that it may start from; the rest keep snapshots. They
// take up to half of what the paged cache leaves.
int count_states(const Model& model, const EngineOptions& options, int64_t spare_bytes) {
  constexpr int kLeastStates = 2;
  constexpr int kSnapshots = 256;
  const int64_t slot_bytes = state_bytes(model.graph);
  if (slot_bytes == 0) return 0;
  if (spare_bytes < kLeastStates * slot_bytes) {
    throw Error(
        "recurrent states take {} each, and the weights and the cache leave {}; lower --max-model-len or "
        "--kv-cache-memory-bytes",
        format_bytes(slot_bytes), format_bytes(spare_bytes));
  }
  const int wanted = options.max_num_seqs * (options.tokens_per_request() + 1) +
                     (options.enable_prefix_caching ? kSnapshots : 0);
  const int64_t bytes = std::min(spare_bytes / 2, options.kv_cache_memory_bytes.value_or(spare_bytes));
  return static_cast<int>(std::clamp<int64_t>(bytes / slot_bytes, kLeastStates, wanted));
}

// The encoder's activations grow with a picture, and so do the rows that it leaves. It reserves their address
// space at once, so some is kept back for the picture itself: decoded, resized and cut into patches.
int count_picture_tokens(const Model& model, int64_t spare_bytes) {
  if (!model.encoder) return 0;
  constexpr int64_t kPixelBytes = int64_t{1} << 30;
  spare_bytes -= std::min(spare_bytes / 3, kPixelBytes);
  const int patches_per_token = model.picture_merge_size * model.picture_merge_size;
  const int64_t token_bytes =
      activation_bytes(*model.encoder, {.num_tokens = patches_per_token, .num_outputs = 1}) +
      int64_t{model.picture_row_width} * 4;
  return static_cast<int>(std::min<int64_t>(spare_bytes / token_bytes, INT_MAX));
}

// Takes the encoder's activations out of `spare_bytes`, a quarter at most.
int set_picture_tokens_aside(const Model& model, const EngineOptions& options, const cuda::Gpu& gpu,
                             int64_t& spare_bytes) {
  constexpr int kLargestPictureTokens = 16384;  // by Qwen's settings
  if (!model.encoder) return 0;
  Graph encoder = *model.encoder;
  quantize_inputs(encoder);
  gpu.require_kernels(encoder);
  const auto bytes_for = [&](int tokens) {
    return gpu.working_bytes(encoder, {tokens * model.picture_merge_size * model.picture_merge_size, tokens});
  };
  int tokens = std::min(kLargestPictureTokens, options.max_model_len.value_or(model.max_positions));
  while (tokens > 1 && bytes_for(tokens) > spare_bytes / 4) tokens /= 2;
  spare_bytes = std::max<int64_t>(spare_bytes - bytes_for(tokens), 0);
  return tokens;
}

int fit_length(const Model& model, const EngineOptions& options, int cache_tokens) {
  const int wanted = options.max_model_len.value_or(model.max_positions);
  if (wanted > model.max_positions) {
    throw Error("--max-model-len {} is more than the model's {} positions", wanted, model.max_positions);
  }
  if (wanted <= cache_tokens) return wanted;
  if (options.max_model_len || cache_tokens < 2) {
    throw Error(
        "the cache holds {} tokens, too few for one request of {}; lower --max-model-len, or give the cache "
        "more with --kv-cache-memory-bytes or --num-gpu-blocks-override",
        cache_tokens, wanted);
  }
  log_info("the model's length shrinks from {} to {} tokens to fit the cache", wanted, cache_tokens);
  return cache_tokens;
}

}  // namespace

int thread_count(const EngineOptions& options, int num_sharing_cores) {
  constexpr int kMaxThreads = 1024;
  const int threads = options.threads ? *options.threads : std::max(usable_cores() / num_sharing_cores, 1);
  if (threads < 1 || threads > kMaxThreads) {
    throw Error("--threads is {}, but must be from 1 to {}", threads, kMaxThreads);
  }
  return threads;
}

CacheRoom cache_room(const Model& model, const EngineOptions& options, int64_t memory_bytes) {
  const int64_t spare_bytes =
      spare_memory(model, options, memory_bytes, activation_bytes(model.graph, step_capacity(options)));
  const int num_blocks = count_blocks(model, options, spare_bytes);
  const int64_t left = spare_bytes - num_blocks * bytes_of_block(model, options);
  const int num_states = count_states(model, options, left);
  return {num_blocks, num_states, count_picture_tokens(model, left - num_states * state_bytes(model.graph))};
}

CacheRoom cache_room(const Model& model, const EngineOptions& options, const cuda::Gpu& gpu) {
  gpu.require_kernels(model.graph);
  if (model.draft) gpu.require_kernels(*model.draft);
  const auto working_bytes = [&](int num_states) {
    Capacity capacity = step_capacity(options);
    capacity.num_states = num_states;
    return gpu.working_bytes(model.graph, capacity) +
           (model.draft ? gpu.working_bytes(*model.draft, capacity) : 0);
  };
  int64_t left =
      spare_memory(model, options, gpu.usable_bytes(options.gpu_memory_utilization), working_bytes(0));
  const int num_picture_tokens = set_picture_tokens_aside(model, options, gpu, left);
  const int num_states = count_states(model, options, left);
  left -= num_states * state_bytes(model.graph) + working_bytes(num_states) - working_bytes(0);
  return {count_blocks(model, options, std::max<int64_t>(left, 0)), num_states, num_picture_tokens};
}

Deployment plan_deployment(const Model& model, const EngineOptions& options, CacheRoom room) {
  Capacity capacity = step_capacity(options);
  capacity.num_blocks = room.num_blocks;
  capacity.num_states = room.num_states;
  capacity.cache_element = cache_element(model, options);
  const int cache_tokens = room.num_blocks * options.block_size;
  const int max_model_len = fit_length(model, options, cache_tokens);
  return {.capacity = capacity,
          .max_model_len = max_model_len,
          .max_picture_tokens = std::min(room.num_picture_tokens, max_model_len),
          .cache_bytes = cache_tokens * cache_bytes_per_token(model, options)};
}

}  // namespace moraine

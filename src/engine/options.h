#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "platform/dispatch_method.h"
#include "platform/layout.h"
#include "platform/stream_budget.h"

namespace moraine {

inline constexpr int kMaxRanks = 1024;

// --speculative-config
struct Speculation {
  enum class Method { mtp, ngram };

  static constexpr int kMaxTokens = 32;
  static constexpr int kMaxNgram = 1024;

  Method method = Method::ngram;
  int num_tokens = 1;  // drafted for each request in a step, at most
  int min_ngram = 2;   // the lengths of the match that `ngram` looks for
  int max_ngram = 4;
};

// The engine flags, under vLLM's names. What is left out is worked out from the model and the machine.
// Values that cannot work are refused by the engine, with an Error.
struct EngineOptions {
  std::optional<int> threads;
  std::string instruction_set = "auto";  // or one of the CPU device's: "portable", "avx2", ...

  std::string dtype = "auto";           // "bfloat16", "float16", "float32"
  std::string kv_cache_dtype = "auto";  // the same
  std::string quantization;             // empty, a recipe such as "w8a8-dynamic", or a stored format's name
  bool dummy_weights = false;           // --load-format dummy

  std::optional<int> max_model_len;
  int max_num_seqs = 128;
  int max_num_batched_tokens = 512;
  int long_prefill_token_threshold = 0;  // the most tokens of one prompt in a step; 0 for no such limit

  int block_size = 16;
  std::optional<int64_t> kv_cache_memory_bytes;
  std::optional<int> num_blocks;  // --num-gpu-blocks-override
  bool enable_prefix_caching = true;

  bool enforce_eager = false;
  std::vector<int> capture_sizes;       // in tokens; empty for the default list
  std::optional<int> max_capture_size;  // in tokens; the default list goes up to it

  bool profile = false;  // time every op

  Layout layout;
  std::string platform = "cpu";                  // a name that parse_platform() knows
  std::optional<DispatchMethod> moe_dispatcher;  // in place of the platform's choice
  std::optional<int> mc2_capacity;               // in tokens for each data-parallel group
  std::optional<int> ranks_per_node;
  int rank_timeout_s = 10;  // of silence, after which a rank counts as lost

  std::optional<std::vector<int>> graph_batch_sizes;  // in requests, beside capture_sizes
  std::optional<int> max_graphs;                      // in place of the platform's budget
  HcclExpansionMode hccl_op_expansion_mode = HcclExpansionMode::standard;

  std::optional<Speculation> speculation;
  bool language_model_only = false;  // leaves out the vision encoder

  bool on_gpu = false;                  // --device cuda
  double gpu_memory_utilization = 0.9;  // the share of each GPU's memory that weights and cache may fill
  std::optional<bool>
      async_scheduling;  // whether a step is scheduled while the one before runs; on a GPU it is

  int tokens_per_request() const { return 1 + (speculation ? speculation->num_tokens : 0); }  // in decoding
  bool has_draft_head() const { return speculation && speculation->method == Speculation::Method::mtp; }
};

// Throws an Error for a value that no model and no machine could work with.
void check_options(const EngineOptions& options);

}  // namespace moraine

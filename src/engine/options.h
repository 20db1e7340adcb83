#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/lora/module.h"
#include "checkpoint/pooling_config.h"
#include "device/options.h"
#include "platform/options.h"
#include "platform/step_rules.h"

// The engine flags, by who reads them. What is left out is worked out from the model and the machine.
namespace moraine {

struct ModelOptions {
  std::string dtype = "auto";  // "bfloat16", "float16", "float32"
  std::string quantization;    // empty, a recipe such as "w8a8-dynamic", or a stored format's name
  bool dummy_weights = false;  // --load-format dummy
  std::optional<int> max_model_len;
  bool language_model_only = false;  // leaves out the vision encoder
  PoolingOptions pooling;
  std::vector<LoraModule> lora_modules;

  bool is_exact() const { return dtype == "float32"; }
};

struct WeightOptions {
  std::optional<int64_t> memory_bytes;  // of a rank's own memory
  std::string cache_dir;                // empty for none
};

struct SchedulerOptions {
  int max_num_seqs = 128;
  int max_num_batched_tokens = 512;
  int long_prefill_token_threshold = 0;  // the most tokens of one prompt in a step; 0 for no such limit
  bool heeds_priority = false;           // --scheduling-policy priority

  // Whether a step is scheduled while the one before runs. It is on a device that leaves the host free.
  std::optional<bool> async_scheduling;
};

struct CacheOptions {
  std::string kv_cache_dtype = "auto";  // as ModelOptions::dtype, or "int8"
  int block_size = 16;
  std::optional<int64_t> kv_cache_memory_bytes;
  std::optional<int> num_blocks;  // --num-gpu-blocks-override: the memory of so many blocks of every layer
  bool enable_prefix_caching = true;
  std::string prefix_cache_dir;  // empty for none
  std::optional<int64_t> prefix_cache_disk_bytes;
  bool enable_kv_transfer = false;  // to or from other engines

  bool exports_blocks() const { return enable_kv_transfer || !prefix_cache_dir.empty(); }
};

// --speculative-config
struct Speculation {
  enum class Method { mtp, ngram };

  static constexpr int kMaxTokens = 32;
  static constexpr int kMaxNgram = 1024;

  Method method = Method::ngram;
  int num_tokens = 1;  // drafted for each request in a step, at most
  int min_ngram = 2;   // the lengths of the match that `ngram` looks for
  int max_ngram = 4;
  bool is_adaptive = true;  // drafts only what pays, by the clock
};

struct EngineOptions {
  DeviceOptions device;
  ModelOptions model;
  WeightOptions weights;
  SchedulerOptions scheduler;
  CacheOptions cache;
  ParallelOptions parallel;
  GraphOptions graphs;
  std::optional<Speculation> speculation;

  int tokens_per_request() const { return 1 + (speculation ? speculation->num_tokens : 0); }  // in decoding
  bool has_draft_head() const { return speculation && speculation->method == Speculation::Method::mtp; }
};

// Throws an Error for a value that no model and no machine could work with.
void check_options(const EngineOptions& options);

// Of one process, among some that share its cores.
int thread_count(const DeviceOptions& options, int num_sharing_cores = 1);

// Checks the options first.
StepRules step_rules(ModelShape model, const EngineOptions& options);

}  // namespace moraine

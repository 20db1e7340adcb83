#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace moraine {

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

  int block_size = 16;
  std::optional<int64_t> kv_cache_memory_bytes;
  std::optional<int> num_blocks;  // --num-gpu-blocks-override
  bool enable_prefix_caching = true;

  bool enforce_eager = false;
  std::vector<int> capture_sizes;  // in tokens; empty for the default list

  bool profile = false;  // time every op
};

}  // namespace moraine

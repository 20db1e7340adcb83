#include "cli/plan/rank_memory.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/error.h"
#include "checkpoint/file_names.h"
#include "checkpoint/schemes/quantization.h"
#include "device/table/devices.h"
#include "engine/memory/deployment.h"
#include "engine/memory/expert_offload.h"
#include "engine/memory/model_sizes.h"
#include "engine/open_model.h"
#include "platform/model_shape.h"
#include "platform/size_estimate.h"

namespace moraine::cli {
namespace {

// A plan is for any machine, so memory is never the limit.
constexpr int64_t kBoundlessBytes = int64_t{1} << 56;

struct OpenedShard {
  std::optional<Model> model;
  std::string failure;  // without a model
};

// share() gives the last rank the longest part of whatever does not divide.
OpenedShard open_last_shard(const Checkpoint& checkpoint, const EngineOptions& options) {
  try {
    return {.model = open_model(checkpoint, options, options.parallel.layout.num_ranks() - 1)};
  } catch (const Error& error) {
    return {.failure = error.what()};
  }
}

// The layout, the config or another option is at fault. Taking them away in turn shows which.
std::string explain_failure(const std::string& failure, const Checkpoint& checkpoint, EngineOptions options) {
  options.parallel.layout = {};
  options.parallel.num_stages = 1;
  options.parallel.eplb = {};
  const OpenedShard whole = open_last_shard(checkpoint, options);
  if (whole.model) return fmt::format("this layout cannot work: {}", failure);
  EngineOptions plain{.model = {.dummy_weights = !checkpoint.gguf}};
  if (guess_model_shape(checkpoint.config).num_mtp_layers > 0) plain.speculation = options.speculation;
  if (open_last_shard(checkpoint, plain).failure != whole.failure) {
    throw Error("{}", whole.failure);
  }
  return fmt::format("this model is not supported: {}", whole.failure);
}

// The 4 of "w4a8" or "W4A8_DYNAMIC".
std::optional<int> bits_in_name(std::string_view scheme) {
  if (scheme.starts_with("w4") || scheme.starts_with("W4")) return 4;
  if (scheme.starts_with("w8") || scheme.starts_with("W8")) return 8;
  return std::nullopt;
}

std::optional<int> quantized_bits(const Checkpoint& checkpoint, const EngineOptions& options) {
  if (const auto bits = bits_in_name(options.model.quantization)) return bits;
  if (checkpoint.gguf) return std::nullopt;
  if (const auto name = find_description(list_folder(checkpoint.folder))) {
    return bits_in_name(Config::read(checkpoint.folder / *name).get<std::string>("model_quant_type", "W8A8"));
  }
  const auto stored = schemes::find_quantization_config(checkpoint.config);
  if (!stored) return bits_in_name(checkpoint.config.get<std::string>("quantize", ""));
  if (const auto groups = stored->find<Config>("config_groups"); groups && !groups->keys().empty()) {
    return groups->get<Config>(groups->keys().front()).get<Config>("weights").size("num_bits");
  }
  return stored->size("bits", stored->get<std::string>("quant_method", "").ends_with("fp4") ? 4 : 8);
}

RankMemory estimate_memory(const Checkpoint& checkpoint, const EngineOptions& options, Remarks& remarks) {
  const Config text = text_config(checkpoint.config);
  const auto stored = text.get("dtype", text.get<std::string>("torch_dtype", "bfloat16"));
  const auto bytes_of = [&](const std::string& dtype) {
    if (dtype == "int8") return 1;
    return (dtype == "auto" ? stored : dtype) == "float32" ? 4 : 2;
  };
  const int float_bytes =
      std::min(bytes_of("auto"), bytes_of(options.model.dtype));  // --dtype widens no weight
  const int cache_bytes =
      bytes_of(options.cache.kv_cache_dtype == "auto" ? options.model.dtype : options.cache.kv_cache_dtype);
  const int bits = quantized_bits(checkpoint, options).value_or(8 * float_bytes);

  const SizeEstimate sizes = estimate_sizes(checkpoint.config, options.parallel.layout);
  remarks.notes.push_back(
      fmt::format("weights and cache are estimates from the config's sizes, of the language model alone at "
                  "{} bits a weight",
                  bits));
  const auto whole = [&options](double bytes) {
    return std::llround(std::min<double>(bytes / options.parallel.num_stages, kBoundlessBytes));
  };
  return {.weight_bytes = whole(sizes.layer_weights * bits / 8 + sizes.other_weights * float_bytes),
          .kv_bytes_per_token = whole(sizes.cache_per_token * cache_bytes),
          .would_start = false,
          .is_estimate = true};
}

std::optional<std::string> why_it_would_not_start(const Model& model, const EngineOptions& options) try {
  const auto find_missing_kernel = find_device(options.device.name).find_missing_kernel;
  for (const Graph* graph : find_missing_kernel != nullptr ? model.graphs() : std::vector<const Graph*>()) {
    if (const auto missing = find_missing_kernel(*graph, parse_platform(options.parallel.platform))) {
      return *missing + "; use --device cpu";
    }
  }
  plan_deployment(model, options, plan_memory(model, options, {kBoundlessBytes}));
  return std::nullopt;
} catch (const Error& error) {
  return error.what();
}

int longest_request(const Model& model, const EngineOptions& options, int64_t usable_bytes) try {
  const MemoryPlan plan = plan_memory(model, options, {usable_bytes});
  return plan.weights.fits ? plan.longest_sequence(options.cache.block_size) : 0;
} catch (const Error&) {
  return 0;
}

std::optional<PlannedSplit> plan_split(Model model, const EngineOptions& options, int64_t usable_bytes) {
  offload_experts_to_fit(model, options, {usable_bytes});
  PlannedSplit split{expert_split(model), !options.device.host_experts.num_layers, weight_bytes(model)};
  if (!split.experts) return std::nullopt;
  split.cache_tokens = longest_request(model, options, usable_bytes);
  if (split.cache_tokens > 0) {
    split.copy_bytes = plan_memory(model, options, {usable_bytes}).expert_copy_bytes;
  }
  return split;
}

// Where ranks outnumber key/value heads unevenly, the first shares its queries with the fewest others.
Model fullest_of_stage(const Checkpoint& checkpoint, Model last, const EngineOptions& options, int stage) {
  if (options.parallel.layout.tensor == 1) return last;
  Model first = open_model(checkpoint, options, options.parallel.first_rank_of(stage));
  return weight_bytes(first) > weight_bytes(last) ? std::move(first) : std::move(last);
}

// Each figure is that of the rank where it is worst.
RankMemory count_memory(const Checkpoint& checkpoint, Model last, EngineOptions options, int64_t usable_bytes,
                        Remarks& remarks) {
  ParallelOptions& parallel = options.parallel;
  if (last.stage) parallel.first_layers = last.stage->first_layers;
  RankMemory memory{.cache_tokens = std::numeric_limits<int>::max(), .would_start = true};
  const auto count_stage = [&](Model shard, int stage) {
    const std::optional<std::string> obstacle = why_it_would_not_start(shard, options);
    if (obstacle && std::exchange(memory.would_start, false)) {
      remarks.warnings.push_back(fmt::format("the engine would not start: {}", *obstacle));
    }
    Model fullest = fullest_of_stage(checkpoint, std::move(shard), options, stage);
    fullest.for_each_graph(drop_unwanted_rows);
    memory.weight_bytes = std::max(memory.weight_bytes, weight_bytes(fullest));
    memory.kv_bytes_per_token = std::max(memory.kv_bytes_per_token, cache_bytes_per_token(fullest, options));
    memory.cache_tokens =
        std::min<int64_t>(memory.cache_tokens, longest_request(fullest, options, usable_bytes));
    if (may_split(options)) memory.split = plan_split(std::move(fullest), options, usable_bytes);
  };
  count_stage(std::move(last), parallel.num_stages - 1);
  for (int stage = 0; stage < parallel.num_stages - 1; ++stage) {
    count_stage(
        open_model(checkpoint, options, parallel.first_rank_of(stage) + parallel.layout.num_ranks() - 1),
        stage);
  }
  if (parallel.num_stages > 1) {
    remarks.notes.push_back(
        fmt::format("the stages begin at layers {}", fmt::join(parallel.first_layers, ", ")));
  }
  return memory;
}

}  // namespace

ModelShape model_shape(const Checkpoint& checkpoint) {
  const OpenedShard whole = open_last_shard(
      checkpoint, {.model = {.dummy_weights = !checkpoint.gguf, .language_model_only = true}});
  return whole.model ? whole.model->shape : guess_model_shape(checkpoint.config);
}

std::optional<RankMemory> rank_memory(const Checkpoint& checkpoint, EngineOptions options,
                                      std::optional<int64_t> usable_bytes, Remarks& remarks) {
  const int64_t room = usable_bytes.value_or(kBoundlessBytes);
  options.model.dummy_weights = !checkpoint.gguf;  // only the headers of those say their types
  options.weights = {};
  if (options.model.quantization == "ascend" && !quantized_bits(checkpoint, options)) {
    remarks.notes.emplace_back("there is no ModelSlim description here, so the weights are counted as W8A8");
    options.model.quantization = "w8a8-dynamic";
  }
  OpenedShard shard = open_last_shard(checkpoint, options);
  if (shard.model && shard.model->problems.empty()) {
    return count_memory(checkpoint, *std::move(shard.model), options, room, remarks);
  }

  remarks.warnings.push_back(
      shard.model ? fmt::format("this model is not supported: {}", shard.model->problems.front())
                  : explain_failure(shard.failure, checkpoint, options));
  try {
    RankMemory memory = estimate_memory(checkpoint, options, remarks);
    memory.cache_tokens =
        std::max<int64_t>(room - memory.weight_bytes, 0) / std::max<int64_t>(memory.kv_bytes_per_token, 1);
    return memory;
  } catch (const Error& error) {
    remarks.warnings.push_back(fmt::format("weights and cache cannot be estimated: {}", error.what()));
    return std::nullopt;
  }
}

}  // namespace moraine::cli

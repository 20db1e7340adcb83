#include "engine/open_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <climits>

#include "base/error.h"
#include "checkpoint/lora/adapters.h"
#include "device/table/devices.h"
#include "engine/balancing/expert_mover.h"
#include "engine/dtypes.h"
#include "engine/weights/expert_split.h"
#include "engine/weights/source.h"
#include "graph/lora_pass.h"
#include "models/pipeline_stage.h"
#include "models/pooling_model.h"

namespace moraine {
namespace {

// vLLM's values of --quantization for stored formats. They are accepted, but a checkpoint names its own.
constexpr auto kStoredFormats = std::to_array<std::string_view>(
    {"ascend", "awq", "awq_marlin", "compressed-tensors", "fp8", "gguf", "gptq", "gptq_marlin", "modelopt",
     "modelopt_fp4", "moe_wna16", "mxfp4"});

bool names_stored_format(const ModelOptions& options) {
  return std::ranges::count(kStoredFormats, options.quantization) > 0;
}

Recipe recipe_for(const ModelOptions& options, std::optional<Element> dtype) {
  if (options.quantization.empty() || names_stored_format(options)) {
    return dtype && dtype != Element::f32 ? narrowed_to(*dtype) : as_stored;
  }
  if (Recipe recipe = find_recipe(options.quantization)) return recipe;
  throw Error("--quantization {} is not supported; choose from {}, or for a checkpoint that is quantised, {}",
              options.quantization, fmt::join(recipe_names(), ", "), fmt::join(kStoredFormats, ", "));
}

bool is_quantized(const Graph& graph) {
  return std::ranges::any_of(graph.matrices,
                             [](const Matrix& matrix) { return matrix.format.has_scales(); }) ||
         std::ranges::any_of(graph.caches, [](const CacheSpec& cache) { return cache.int8.has_value(); });
}

bool has_int8_inputs(const Graph& graph) {
  return std::ranges::any_of(graph.matrices, [](const Matrix& matrix) {
    using enum InputQuantization::Kind;
    return matrix.format.input.kind == per_token || matrix.format.input.kind == fixed;
  });
}

std::optional<PoolingConfig> pooling_for(const Checkpoint& checkpoint, const EngineOptions& options) {
  PoolingOptions asked = options.model.pooling;
  if (!asked.pools && is_text_encoder(checkpoint.config)) asked.pools = true;
  std::optional<PoolingConfig> pooling = read_pooling_config(checkpoint, asked);
  if (pooling && !pooling->scores_by_logits() && options.speculation) {
    throw Error("--speculative-config has nothing to draft, as {} generates no text; leave it out",
                checkpoint.name);
  }
  return pooling;
}

std::vector<std::string> folders_with_weights(const std::optional<PoolingConfig>& pooling) {
  std::vector<std::string> folders;
  if (!pooling) return folders;
  for (const PoolerModule& module : pooling->modules) {
    if (!module.folder.empty()) folders.push_back(module.folder);
  }
  return folders;
}

// One limit may hide another, so the layout shrinks until it works, and the advice is known to hold.
[[noreturn]] void refuse_layout(const Layout& asked, const std::function<void(const Layout&)>& try_layout) {
  std::vector<std::string> causes;
  Layout nearest = asked;
  int most_ranks = INT_MAX;
  while (true) {
    try {
      try_layout(nearest);
      break;
    } catch (const LayoutError& error) {
      causes.emplace_back(error.what());
      most_ranks = std::min(most_ranks, error.most_ranks);
      nearest.tensor = std::min(nearest.tensor, error.most_tensor_ranks);
      nearest.data = std::min(nearest.data, most_ranks / nearest.tensor);
    }
  }
  throw Error("the model cannot run on -tp {} -dp {}, as {}; use -tp 1{}{}, such as -tp {} -dp {}",
              asked.tensor, asked.data, fmt::join(causes, ", and "),
              nearest.tensor > 1 ? fmt::format(" to {}", nearest.tensor) : "",
              most_ranks < INT_MAX ? fmt::format(" and at most {} ranks in all", most_ranks) : "",
              nearest.tensor, nearest.data);
}

// To tell whether the files have changed when they are read again, or to name what was made of them.
bool needs_source(const EngineOptions& options, const DeviceType& device) {
  const bool may_read_again =
      (device.works_beside_host || options.parallel.eplb.is_enabled) && !options.model.dummy_weights;
  return may_read_again || !options.weights.cache_dir.empty() || options.cache.exports_blocks();
}

void add_adapters(Model& model, const lora::Adapters& adapters, const EngineOptions& options) {
  adapters.require_all_taken(/*runs_towers=*/model.encoder.has_value());
  if (adapters.adapts_experts() && may_split(options) && options.device.host_experts.num_layers > 0) {
    throw Error(
        "an adapter changes the routed experts, which then cannot run on the CPU beside a GPU; leave out "
        "--cpu-moe and --n-cpu-moe");
  }
  add_lora_ops(model.graph, adapters.adapts_experts());
}

// With the layers of all pipeline stages.
Model open_whole_shard(const Checkpoint& checkpoint, const EngineOptions& options, int rank) {
  const DeviceType& device = find_device(options.device.name);
  const std::optional<Element> dtype = model_element(checkpoint, options);
  Recipe recipe = device.adapt_recipe(recipe_for(options.model, dtype), options.model.is_exact());
  const std::optional<PoolingConfig> pooling = pooling_for(checkpoint, options);
  const std::unique_ptr<Weights> weights = options.model.dummy_weights
                                               ? dummy_weights(checkpoint)
                                               : open_weights(checkpoint, folders_with_weights(pooling));
  std::optional<lora::Adapters> adapters;
  if (!options.model.lora_modules.empty()) {
    adapters.emplace(checkpoint, options.model.lora_modules, options.model.is_exact());
  }
  const auto build = [&](const Layout& layout, int index) {
    return build_model(checkpoint.config, *weights, adapters ? adapters->added_to(recipe) : recipe,
                       {.shard = {layout, index, options.parallel.eplb.places_experts()},
                        .with_draft = options.has_draft_head(),
                        .with_encoder = !options.model.language_model_only,
                        .lowering = device.lowering(options.model.is_exact()),
                        .pooling = pooling});
  };
  Model model;
  try {
    model = build(options.parallel.layout, rank);
  } catch (const LayoutError&) {
    refuse_layout(options.parallel.layout, [&](const Layout& layout) { build(layout, 0); });
  }
  // Whether a checkpoint takes int8 inputs shows only once its graph is built.
  if (!dtype && !find_recipe(options.model.quantization) && model.problems.empty() &&
      has_int8_inputs(model.graph)) {
    recipe = with_int8_head(std::move(recipe));
    model = build(options.parallel.layout, rank);
  }
  if (adapters && model.problems.empty()) add_adapters(model, *adapters, options);
  if (needs_source(options, device)) model.source = weight_source(checkpoint, *weights, options, rank);
  if (names_stored_format(options.model) && model.problems.empty() && !is_quantized(model.graph)) {
    model.problems.push_back(
        fmt::format("--quantization {} is for quantised checkpoints, and this one is not; choose from {}",
                    options.model.quantization, fmt::join(recipe_names(), ", ")));
  }
  apply_elements(model, options, dtype);
  return model;
}

}  // namespace

Model open_model(const Checkpoint& checkpoint, const EngineOptions& options, int rank) {
  const ParallelOptions& parallel = options.parallel;
  Model model = open_whole_shard(checkpoint, options, rank % parallel.layout.num_ranks());
  if (!model.problems.empty()) return model;
  if (parallel.num_stages > 1) {
    const std::vector<int>& given = parallel.first_layers;
    keep_stage(model, given.empty() ? balance_stages(model, parallel.num_stages) : given,
               parallel.stage_of(rank));
    model.source.settings +=
        fmt::format(" layers {} to {}", model.stage->layers.begin, model.stage->layers.end);
  }
  if (parallel.eplb.places_experts()) limit_to_own_slots(model.graph, parallel, rank);
  if (const std::optional<int> num_layers = options.device.host_experts.num_layers;
      num_layers && may_split(options)) {
    leave_experts_on_host(model, *num_layers);
  }
  return model;
}

Model runnable_model(const Checkpoint& checkpoint, const EngineOptions& options, int rank) {
  Model model = open_model(checkpoint, options, rank);
  model.require_no_problems(checkpoint.name);
  model.for_each_graph(quantize_inputs);
  model.for_each_graph(drop_unwanted_rows);
  return model;
}

}  // namespace moraine

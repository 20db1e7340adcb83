#include "cli/inspect/machine_fit.h"

#include <fmt/format.h>

#include <array>

#include "base/disk.h"
#include "base/error.h"
#include "device/table/devices.h"
#include "engine/memory/deployment.h"
#include "engine/memory/expert_offload.h"
#include "engine/memory/model_sizes.h"
#include "engine/open_model.h"
#include "engine/weights/expert_split.h"

namespace moraine::cli {
namespace {

struct GgufMixture {
  std::string_view name;
  double bits;  // for each weight of a whole model, roughly
};

constexpr auto kGgufMixtures = std::to_array<GgufMixture>({{"Q8_0", 8.5},
                                                           {"Q6_K", 6.6},
                                                           {"Q5_K_M", 5.7},
                                                           {"Q4_K_M", 4.9},
                                                           {"IQ4_XS", 4.4},
                                                           {"Q3_K_M", 4.0},
                                                           {"Q2_K", 3.2}});

void suggest_recipes(const Checkpoint& checkpoint, EngineOptions options, int64_t most_bytes, Fit& fit) {
  for (const std::string_view recipe : recipe_names()) {
    options.model.quantization = recipe;
    try {
      const Model model = open_model(checkpoint, options);
      if (!model.problems.empty() || weight_bytes(model) > most_bytes) continue;
      fit.ways_out.push_back(
          fmt::format("--quantization {} makes the weights {}", recipe, format_bytes(weight_bytes(model))));
    } catch (const Error&) {
      continue;  // the recipe is not for this model or this layout
    }
  }
}

// The most exact that fits.
void suggest_gguf(const Model& model, int64_t most_bytes, Fit& fit) {
  double num_weights = 0;
  for (const Matrix& matrix : model.graph.matrices) num_weights += 1.0 * matrix.outputs * matrix.inputs;
  for (const auto& [name, bits] : kGgufMixtures) {
    const auto bytes = static_cast<int64_t>(num_weights * bits / 8);
    if (bytes > most_bytes) continue;
    return fit.ways_out.push_back(
        fmt::format("a GGUF file of the type {}, or a smaller one, has about {} of weights or less", name,
                    format_bytes(bytes)));
  }
}

void suggest_mapping(const Model& model, const EngineOptions& options, const WeightPlacement& weights,
                     Fit& fit) {
  const int64_t bytes = weights.sizes.total() * options.parallel.world_size();
  const std::optional<std::filesystem::path> scratch = find_scratch_folder(bytes);
  const std::string place =
      scratch ? fmt::format(
                    "with no flag it runs from a temporary file of {} in {}, which --weight-cache-dir keeps",
                    format_bytes(bytes), scratch->string())
              : fmt::format("it runs from a mapped file if --weight-cache-dir names a disk with {} free",
                            format_bytes(bytes));
  fit.ways_out.push_back(fmt::format("{}: {}", place, describe_paging(weights, model.shape)));
}

void suggest_split(Model model, const EngineOptions& options, int64_t usable_bytes, Fit& fit) {
  offload_experts_to_fit(model, options, {usable_bytes});
  const ExpertSplit split = expert_split(model);
  if (!split || !weight_placement(model, options, {usable_bytes}).fits) return;
  fit.ways_out.push_back(fmt::format("with no flag {}, and {} of weights stay on the device",
                                     split.describe(), format_bytes(weight_bytes(model))));
}

}  // namespace

Fit judge_fit(const Checkpoint& checkpoint, const Model& model, EngineOptions options) {
  options.scheduler = {};
  options.cache = {.kv_cache_dtype = options.cache.kv_cache_dtype,
                   .kv_cache_memory_bytes = options.cache.kv_cache_memory_bytes};
  const DeviceType& type = find_device(options.device.name);
  const int num_ranks = options.parallel.world_size();
  ThreadPool pool(1);
  std::unique_ptr<Device> device;
  try {
    device = type.open({.pool = pool,
                        .options = {.name = options.device.name},
                        .is_exact = options.model.is_exact(),
                        .num_local_ranks = type.has_own_memory ? 1 : num_ranks});
  } catch (const Error& error) {
    return {.reason = error.what()};
  }

  const int64_t usable_bytes = device->usable_bytes();
  const WeightPlacement weights = weight_placement(model, options, {usable_bytes});
  Fit fit{
      weights.fits,
      fmt::format("the weights take {}, and there is room for {}{}{}", format_bytes(weights.sizes.total()),
                  format_bytes(weights.most_bytes), num_ranks > 1 ? " on each rank" : "",
                  weights.most_bytes == options.weights.memory_bytes ? " by --weight-memory-bytes" : "")};
  if (may_split(options) && !options.device.host_experts.num_layers) {
    suggest_split(model, options, usable_bytes, fit);
  }
  if (!weights.fits) {
    suggest_recipes(checkpoint, options, weights.most_bytes, fit);
    if (!type.has_own_memory) suggest_gguf(model, weights.most_bytes, fit);
  }
  try {
    const int length =
        plan_deployment(model, options, plan_memory(model, options, {usable_bytes})).max_model_len;
    if (weights.fits) {
      fit.reason += fmt::format("; requests may have {} tokens", length);
    } else {
      suggest_mapping(model, options, weights, fit);
    }
  } catch (const Error& error) {
    fit.fits = false;
    fit.reason = error.what();
  }
  return fit;
}

}  // namespace moraine::cli

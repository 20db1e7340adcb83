#include "base/vectors.h"
#include "device/cuda/coverage.h"
#include "device/cuda/gpu.h"

// It needs no toolkit, so that any build can plan for a GPU.
namespace moraine::cuda {
namespace {

// A CPU widens 16-bit weights as it multiplies, and cuBLASLt cannot.
Recipe with_wide_floats(Recipe recipe) {
  return [recipe = std::move(recipe)](std::vector<Matrix> parts, MatrixRole role) {
    parts = recipe(std::move(parts), role);
    for (Matrix& part : parts) {
      if (part.format.has_scales()) continue;
      part.read = [narrow = part](Range range) {
        MatrixRows rows = narrow.read(range);
        rows.values = to_bytes(dequantize(rows, narrow.format, narrow.inputs));
        return rows;
      };
      part.format.element = Element::f32;
    }
    return parts;
  };
}

}  // namespace

extern const DeviceType type = {
    .name = "cuda",
    .platform = "cuda",
    .rank_noun = "GPU",
    .memory_owner = "the GPU's",
    .caveat =
        "--device cuda is untried: its kernels have run in emulation only. `make check-gpu` tests them here",
    .has_own_memory = true,
    .is_asynchronous = true,
    .works_beside_host = true,
    .adapt_recipe =
        [](Recipe recipe, bool is_exact) {
          return with_float_latent_heads(is_exact ? with_wide_floats(std::move(recipe)) : std::move(recipe));
        },
    .lowering = [](bool is_exact) { return Lowering{.all_reduce = is_exact ? DType::f32 : DType::bf16}; },
    .find_missing_kernel = [](const Graph& graph,
                              Platform /*platform*/) { return coverage::find_missing_kernel(graph); },
    .open = open_gpu};

}  // namespace moraine::cuda

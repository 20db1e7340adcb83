#include <array>

#include "device/ascend/coverage.h"
#include "device/ascend/footprint.h"
#include "device/ascend/npu.h"

// It needs no toolkit, so that any build can plan for an NPU.
namespace moraine::ascend {
namespace {

constexpr std::array kBlockSizes = {16, 32, 48, 64, 80, 96, 112, 128};

// The dispatchers are operators of their own, and a layer's graph is to be cut only once.
bool stays_whole(const Op& op) {
  return std::holds_alternative<op::Experts>(op) || std::holds_alternative<op::MultiHeadLatentAttention>(op);
}

}  // namespace

extern const DeviceType type = {
    .name = "ascend",
    .platform = "a2",
    .rank_noun = "NPU",
    .memory_owner = "the NPU's",
    .caveat =
        "--device ascend is untried: it has run on a stand-in for CANN only. `make check-npu` tests it here",
    .has_own_memory = true,
    .is_asynchronous = true,
    .has_narrow_activations = true,
    .block_sizes = kBlockSizes,
    .adapt_recipe = [](Recipe recipe,
                       bool /*is_exact*/) { return with_float_latent_heads(std::move(recipe)); },
    .lowering = [](bool /*is_exact*/) { return Lowering{stays_whole, DType::bf16}; },
    .find_missing_kernel = find_missing_kernel,
    .estimate_working_bytes = working_bytes,
    .detect_platform = detect_soc,
    .open = open_npu};

}  // namespace moraine::ascend

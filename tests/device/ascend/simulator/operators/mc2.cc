#include "device/ascend/simulator/operators/mc2.h"

#include <algorithm>

#include "base/numbers.h"

namespace moraine::simulator {
namespace {

// CANN 9.0.0 has no hierarchy on A3. Its rules there are from the later documents.
bool chooses_hierarchy(const std::string& algorithm) {
  if (soc() == Soc::a3) {
    if (algorithm == "fullmesh_v2") lacks("fullmesh_v2");
    REQUIRE(among(algorithm, {"", "fullmesh_v1", "hierarchy"}), "A3 has no commAlg '", algorithm, "'");
    return algorithm == "hierarchy";
  }
  REQUIRE(among(algorithm, {"", "fullmesh", "hierarchy"}), "A2 has no commAlg '", algorithm, "'");
  if (!algorithm.empty()) return algorithm == "hierarchy";
  return setting("HCCL_INTRA_PCIE_ENABLE") == "1" && setting("HCCL_INTRA_ROCE_ENABLE") == "0";
}

void check_a2_limits(const Mc2& mc2, int64_t ep) {
  const bool layered = mc2.is_hierarchical;
  REQUIRE(among(ep, {16, 32, 64}) || (!layered && ((ep >= 2 && ep <= 8) || among(ep, {128, 192, 256, 384}))),
          "A2 does not have this commAlg for epWorldSize ", ep);
  REQUIRE(mc2.experts <= 512, "moeExpertNum must be at most 512");
  REQUIRE(mc2.width % 32 == 0 && mc2.width <= (layered ? 10240 : 7168),
          "H must be a multiple of 32 up to 7168, or 10240 with hierarchy, not ", mc2.width);
  REQUIRE(mc2.most_tokens <= (layered ? 512 : 256), "BS must be at most 256, or 512 with hierarchy, not ",
          mc2.most_tokens);
  REQUIRE(!mc2.mask || !layered, "with hierarchy on A2, xActiveMask must be null");
  mc2.mask.ranked(1);
}

void check_a3_limits(const Mc2& mc2, int64_t ep) {
  const bool layered = mc2.is_hierarchical;
  REQUIRE(layered ? ep % 16 == 0 : ep >= 2, "A3 does not have this commAlg for epWorldSize ", ep);
  REQUIRE(mc2.experts <= (layered ? 512 : 1024), "moeExpertNum must be at most 1024, or 512 with hierarchy");
  REQUIRE(mc2.width >= 1024 && mc2.width <= 8192, "H must be 1024 to 8192, not ", mc2.width);
  REQUIRE(mc2.most_tokens <= (layered ? 256 : 512), "BS must be at most 512, or 256 with hierarchy, not ",
          mc2.most_tokens);
  REQUIRE(!layered || mc2.most_tokens == mc2.tokens, "with hierarchy on A3, all ranks must have the same BS");
  mc2.mask.ranked(1, layered ? 1 : 2);
}

int64_t window_bytes(const Mc2& mc2, int64_t ep) {
  const int64_t row = 2 * mc2.width;
  if (soc() == Soc::a3 && mc2.is_hierarchical) {  // from the tiling
    return mc2.experts * mc2.most_tokens * (row + 3 * (mc2.k + 7) / 8 * 8 * 4 + 64) + (404 << 20);
  }
  if (soc() == Soc::a3) {
    return 2 * mc2.most_tokens *
           (mc2.experts * round_up(round_up(row, 32) + 64, 512) + mc2.k * round_up(row, 512));
  }
  if (!mc2.is_hierarchical) return 2 * (mc2.most_rows * row + (2 << 20));
  return (mc2.experts + ep / 4) * round_up(mc2.most_tokens * (row + 16 * round_up(mc2.k, 8)), 512) +
         (8 << 20);
}

void check_unused_attributes(const Mc2Attributes& attributes) {
  REQUIRE_OR(kNullParameter, attributes.group_ep && attributes.group_tp,
             "groupEp and groupTp must not be null");
  const bool is_a3 = soc() == Soc::a3;
  if (is_a3 && (attributes.tp == 2 || attributes.shared_expert_ranks != 0)) {
    lacks("TP groups and shared experts");
  }
  REQUIRE(among(attributes.tp, {0, is_a3}) && among(attributes.shared_experts, {0, is_a3}) &&
              attributes.tp_rank == 0 && attributes.shard_type == 0 && attributes.shared_expert_ranks == 0,
          "tpWorldSize, tpRankId, expertShardType, sharedExpertNum and sharedExpertRankNum must be 0");
  REQUIRE(std::string(attributes.group_tp) != attributes.group_ep, "groupTp must differ from groupEp");
}

}  // namespace

Mc2::Mc2(Call& call, const Mc2Attributes& attributes, const Tensor& rows, TensorArg expert_ids,
         TensorArg mask_arg) {
  not_on_310p();
  check_unused_attributes(attributes);
  group = Communicator::named(attributes.group_ep);
  const int64_t ep = attributes.ep;
  REQUIRE(ep == group->size() && attributes.rank == group->rank(),
          "epRankId and epWorldSize must be groupEp's, ", group->rank(), " and ", group->size());
  tokens = rows.of(kHalves).ranked(2).not_empty()[0];
  width = rows[1];
  ids = call.input("expertIds", expert_ids).of({ACL_INT32}).ranked(2);
  k = ids.shaped({tokens, ids[1]})[1];
  mask = call.optional_input("xActiveMask", mask_arg).of({ACL_BOOL});
  mask.shaped(mask.rank() == 2 ? ids.shape : Dims{tokens});
  experts = attributes.experts;
  REQUIRE(experts > 0 && experts % ep == 0, "epWorldSize must divide moeExpertNum");
  REQUIRE(k > 0 && k <= std::min<int64_t>(16, experts), "K must be 1 to 16, and at most moeExpertNum, not ",
          k);
  local_experts = experts / ep;

  is_uniform = attributes.global_batch == 0;
  most_tokens = is_uniform ? tokens : attributes.global_batch / ep;
  REQUIRE(attributes.global_batch % ep == 0 && most_tokens >= tokens,
          "globalBS must be 0, or epWorldSize times the largest BS");
  most_rows = most_tokens * ep * std::min(local_experts, k);
  is_hierarchical = chooses_hierarchy(text_or(attributes.algorithm, ""));
  soc() == Soc::a2 ? check_a2_limits(*this, ep) : check_a3_limits(*this, ep);
  REQUIRE(window_bytes(*this, ep) <= group->buffer_bytes(), "HCCL_BUFFSIZE is ", group->buffer_bytes() >> 20,
          " MB, and this needs ", ceil_div(window_bytes(*this, ep), 1 << 20));
  group->claim(true);
  settings =
      join({is_hierarchical ? "hierarchy" : "fullmesh", " over ", experts, " experts with K ", k, ", H ",
            width, " of ", rows.type, is_uniform ? ", BS " : ", a largest BS of ", most_tokens});
}

void Mc2::check_bookkeeping(const Tensor& origins, const Tensor& counts) const {
  const int64_t servers = ceil_div(group->size(), 8);
  const int64_t least = experts + (soc() == Soc::a2 ? 2 * most_tokens * group->size() * k * servers : 0);
  REQUIRE(origins.of({ACL_INT32}).ranked(1)[0] >= most_rows * 128, origins.name, " needs A * 128 elements, ",
          most_rows * 128);
  REQUIRE(counts.of({ACL_INT32}).ranked(1)[0] >= least, counts.name, " needs ", least, " elements");
}

Tensor Mc2::per_row(const Tensor& tensor) const {
  REQUIRE(tensor.of({ACL_FLOAT}).ranked(1)[0] >= most_rows, tensor.name, " needs A elements, ", most_rows);
  return tensor;
}

Ints Mc2::active_experts() const {
  Ints chosen = ids.ints();
  const Ints flags = mask.indices(2);
  REQUIRE(mask.rank() != 1 || std::is_sorted(flags.rbegin(), flags.rend()),
          "xActiveMask has true after false");
  for (int64_t pair = 0; pair < tokens * k; ++pair) {
    int64_t& expert = chosen[pair];
    if (mask && flags[mask.rank() == 1 ? pair / k : pair] == 0) {
      expert = -1;
      continue;
    }
    REQUIRE(expert >= 0 && expert < experts, "expertIds holds ", expert, ", which is outside [0, ", experts,
            ")");
    // A counts on it.
    REQUIRE(std::find(&chosen[pair / k * k], &expert, expert) == &expert, "a token has expert ", expert,
            " twice");
  }
  return chosen;
}

}  // namespace moraine::simulator

#include "platform/mc2_limits.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>

namespace moraine {
namespace {

// vllm-ascend logs an error above these, whatever the tensor-parallel size.
constexpr int kA2AdvisedCapacity = 256;
constexpr int kA3AdvisedCapacity = 512;

constexpr int kMostRanksOf310p = 32;
constexpr int kMaxTopK = 16;
constexpr int kMaxExpertRanks = 768;  // of any operator
// A2's full mesh has this many counters for each peer, and vllm-ascend gives up either form of MC2 above it.
constexpr int kA2MaxExpertsPerRank = 24;

struct Mc2Operator {
  Platform platform;
  DispatchMethod method;
  int max_tokens_per_rank;
  int max_experts;
  int min_hidden;
  int max_hidden;
  int hidden_multiple;
  const char* ranks_in_words;
  bool (*takes_ranks)(int);
};

// Where releases of CANN 9 differ, these are the lower limits.
constexpr std::array kMc2Operators = {
    Mc2Operator{Platform::a2, DispatchMethod::mc2, 256, 512, 32, 7168, 32,
                "2 to 8, 16, 32, 64, 128, 192, 256 or 384",
                [](int n) { return n <= 8 || n == 16 || n == 32 || (n % 64 == 0 && n <= 256) || n == 384; }},
    Mc2Operator{Platform::a2, DispatchMethod::mc2_hierarchical, 512, 512, 32, 10240, 32, "16, 32 or 64",
                [](int n) { return n == 16 || n == 32 || n == 64; }},
    Mc2Operator{Platform::a3, DispatchMethod::mc2, 512, 1024, 1024, 8192, 1, "2 to 768",
                [](int n) { return n <= kMaxExpertRanks; }},
    Mc2Operator{Platform::a3, DispatchMethod::mc2_hierarchical, 256, 512, 1024, 8192, 1,
                "a multiple of 16, up to 256,", [](int n) { return n % 16 == 0 && n <= 256; }},
};

// MC2 is for the small batches, so an empty one shows whether a rule ever uses it.
DispatchMethod method_for_small_batches(const DispatchRule& rule) { return choose_dispatch(rule, 0).method; }

const Mc2Operator* find_operator(Platform platform, DispatchMethod method) {
  const auto* found = std::ranges::find_if(
      kMc2Operators, [&](const Mc2Operator& op) { return op.platform == platform && op.method == method; });
  return found == kMc2Operators.end() ? nullptr : found;
}

std::string title_of(const Mc2Operator& op) {
  return fmt::format("{} on {}", name_of(op.method), name_of(op.platform));
}

// What no layout changes.
std::vector<std::string> model_faults(const Mc2Operator& op, const ModelShape& model) {
  std::vector<std::string> faults;
  if (model.num_experts > op.max_experts) {
    faults.push_back(fmt::format("takes at most {} experts, not {}", op.max_experts, model.num_experts));
  }
  if (model.top_k > kMaxTopK) {
    faults.push_back(fmt::format("takes at most {} experts a token, not {}", kMaxTopK, model.top_k));
  }
  const int hidden = model.hidden_size;
  if (hidden > 0 && (hidden < op.min_hidden || hidden > op.max_hidden || hidden % op.hidden_multiple != 0)) {
    faults.push_back(fmt::format(
        "takes a hidden size of {} to {}{}, not {}", op.min_hidden, op.max_hidden,
        op.hidden_multiple > 1 ? fmt::format(" in steps of {}", op.hidden_multiple) : "", hidden));
  }
  return faults;
}

std::vector<std::string> rank_faults(const Mc2Operator& op, const ModelShape& model, int ranks) {
  std::vector<std::string> faults;
  if (!op.takes_ranks(ranks)) {
    faults.push_back(fmt::format("takes {} expert ranks, not {}", op.ranks_in_words, ranks));
  }
  if (model.num_experts % ranks != 0) {
    faults.push_back(fmt::format("needs the {} experts to divide evenly over the {} expert ranks",
                                 model.num_experts, ranks));
  }
  if (op.platform == Platform::a2 && model.num_experts / ranks > kA2MaxExpertsPerRank) {
    faults.push_back(fmt::format("is held by vllm-ascend to {} experts a rank, not {}", kA2MaxExpertsPerRank,
                                 model.num_experts / ranks));
  }
  return faults;
}

std::vector<std::string> all_faults(const Mc2Operator& op, const ModelShape& model, int ranks) {
  std::vector<std::string> faults = model_faults(op, model);
  std::ranges::move(rank_faults(op, model, ranks), std::back_inserter(faults));
  return faults;
}

// The operator's other form if that takes the deployment as it is, or else no MC2.
std::string other_dispatcher(const Mc2Operator& op, const ModelShape& model, int ranks) {
  using enum DispatchMethod;
  const Mc2Operator& other = *find_operator(op.platform, op.method == mc2 ? mc2_hierarchical : mc2);
  const bool works = all_faults(other, model, ranks).empty();
  const DispatchMethod without_mc2 = op.platform == Platform::a2 ? allgather : all2allv;
  return fmt::format("--moe-dispatcher {}", name_of(works ? other.method : without_mc2));
}

// With as much of the tensor-parallel size as divides the new number of ranks.
std::optional<Layout> nearest_layout(const Mc2Operator& op, const ModelShape& model, const Layout& layout) {
  const auto distance = [&](int ranks) { return std::abs(ranks - layout.num_ranks()); };
  std::optional<Layout> nearest;
  for (int ranks = 2; ranks <= kMaxExpertRanks; ++ranks) {
    if (nearest && distance(ranks) >= distance(nearest->num_ranks())) break;
    if (!rank_faults(op, model, ranks).empty()) continue;
    const int tensor = std::gcd(layout.tensor, ranks);
    nearest = Layout{.tensor = tensor, .data = ranks / tensor};
  }
  return nearest;
}

// The flag that brings the capacity to `limit` or below.
std::string flag_for_capacity(int limit, const StepShape& shape, bool is_given) {
  const int requests = shape.aligned_below(limit) / shape.tokens_per_request;
  if (is_given || requests == 0) return fmt::format("--mc2-capacity {}", limit);
  return fmt::format("--max-num-seqs {}", requests);
}

}  // namespace

int mc2_capacity(const DispatchRule& rule, const StepShape& shape, std::optional<int> given,
                 bool runs_operators, Remarks& remarks) {
  const int wanted = given.value_or(shape.full_decode_size());
  if (!rule.layout.expert_parallel) return wanted;

  const int advised = rule.platform == Platform::a2 ? kA2AdvisedCapacity : kA3AdvisedCapacity;
  if ((rule.platform == Platform::a2 || rule.platform == Platform::a3) && wanted > advised) {
    remarks.warnings.push_back(
        fmt::format("an MC2 capacity of {} tokens is above the {} advised on {}; use {}", wanted, advised,
                    name_of(rule.platform), flag_for_capacity(advised, shape, given.has_value())));
  }

  const Mc2Operator* op = find_operator(rule.platform, method_for_small_batches(rule));
  if (op == nullptr || ceil_div(wanted, shape.tensor_ranks) <= op->max_tokens_per_rank) return wanted;
  const int limit = op->max_tokens_per_rank * shape.tensor_ranks;
  const bool stands = given && !runs_operators;
  const int capacity = stands ? *given : shape.aligned_below(limit);
  remarks.warnings.push_back(fmt::format(
      "{} takes at most {} tokens a rank, {}; use {}", title_of(*op), op->max_tokens_per_rank,
      stands ? fmt::format("and --mc2-capacity {} asks for {}", wanted, ceil_div(wanted, shape.tensor_ranks))
             : fmt::format("so the capacity is lowered from {} to {}", wanted, capacity),
      flag_for_capacity(limit, shape, given.has_value())));
  return capacity;
}

void check_mc2_limits(const DispatchRule& rule, const ModelShape& model, Remarks& remarks) {
  const DispatchMethod method = method_for_small_batches(rule);
  if (!is_mc2(method) || !is_ascend(rule.platform)) return;
  const Mc2Operator* op = find_operator(rule.platform, method);
  if (op == nullptr && rule.platform == Platform::a5 && method == DispatchMethod::mc2) {
    remarks.notes.emplace_back("the limits of mc2 on a5 are not known, so none is checked");
    return;
  }
  if (op == nullptr) {
    remarks.warnings.push_back(fmt::format("{} is not known to work on {}; use --moe-dispatcher auto",
                                           name_of(method), name_of(rule.platform)));
    return;
  }

  const auto warn = [&](const std::vector<std::string>& faults, const std::string& setting) {
    for (const std::string& fault : faults) {
      remarks.warnings.push_back(fmt::format("{} {}; use {}", title_of(*op), fault, setting));
    }
  };
  const std::string dispatcher = other_dispatcher(*op, model, rule.layout.num_ranks());
  const std::vector<std::string> of_model = model_faults(*op, model);
  const std::optional<Layout> nearest =
      of_model.empty() ? nearest_layout(*op, model, rule.layout) : std::nullopt;
  warn(of_model, dispatcher);
  warn(
      rank_faults(*op, model, rule.layout.num_ranks()),
      nearest ? fmt::format("-tp {} -dp {}, or {}", nearest->tensor, nearest->data, dispatcher) : dispatcher);
}

void keep_mc2_limits(DispatchRule& rule, const ModelShape& model, Remarks& remarks) {
  using enum DispatchMethod;
  const int ranks = rule.layout.num_ranks();
  const auto faults_of = [&](DispatchMethod method) {
    const Mc2Operator* op = find_operator(rule.platform, method);
    return op != nullptr ? all_faults(*op, model, ranks) : std::vector<std::string>{"has no operator"};
  };
  const auto refusal = [&](DispatchMethod method) {
    return fmt::format("{} on {} {}", name_of(method), name_of(rule.platform),
                       fmt::join(faults_of(method), ", and "));
  };
  const auto is_refused = [&](DispatchMethod method) { return is_mc2(method) && !faults_of(method).empty(); };
  if (rule.platform == Platform::ascend_310p && ranks > kMostRanksOf310p) {
    remarks.warnings.push_back(
        fmt::format("HCCL joins at most {} of 310p, in one server; lower -tp or -dp", kMostRanksOf310p));
  }
  if (rule.platform == Platform::ascend_310p && method_for_small_batches(rule) != allgather) {
    remarks.warnings.emplace_back("--moe-dispatcher is not followed, as 310p has no operator for it");
    rule.forced.reset();
  }
  if (const DispatchMethod forced = method_for_small_batches(rule); rule.forced && is_refused(forced)) {
    remarks.warnings.push_back(fmt::format("--moe-dispatcher is not followed, as {}", refusal(forced)));
    rule.forced.reset();
  }
  const DispatchMethod usual = method_for_small_batches(rule);
  if (!is_refused(usual)) return;
  if (!is_refused(mc2)) {
    rule.in_place_of_mc2 = {mc2,
                            "the batch fits the MC2 capacity, and only the full mesh takes the deployment"};
    return remarks.notes.push_back(fmt::format("{}, so the full mesh is used", refusal(usual)));
  }
  rule.in_place_of_mc2 = {allgather, "MC2's operator does not take the deployment"};
  const Mc2Operator* op = find_operator(rule.platform, usual);
  const std::optional<Layout> nearest = op != nullptr && model_faults(*op, model).empty()
                                            ? nearest_layout(*op, model, rule.layout)
                                            : std::nullopt;
  remarks.warnings.push_back(fmt::format(
      "{}, so allgather is used{}", refusal(usual),
      nearest ? fmt::format("; for MC2, use -tp {} -dp {}", nearest->tensor, nearest->data) : ""));
}

// In doubles, since a config's sizes can be absurd. Real windows are far below 2^53 bytes, so this is exact.
std::optional<int64_t> hccl_buffsize_mb(const DispatchRule& rule, const ModelShape& model) {
  const DispatchMethod method = method_for_small_batches(rule);
  if (find_operator(rule.platform, method) == nullptr) return std::nullopt;
  const auto megabytes = [](double bytes) { return static_cast<int64_t>(std::ceil(bytes / (1 << 20))); };
  const int ranks = rule.layout.num_ranks();
  const int64_t tokens = ceil_div(rule.capacity, rule.layout.tensor);
  if (method == DispatchMethod::mc2 && rule.platform == Platform::a3) {
    const int64_t row_bytes = 2 * int64_t{model.hidden_size};
    const double arrivals =
        1.0 * ceil_div(model.num_experts, ranks) * ranks * round_up(round_up(row_bytes, 32) + 64, 512);
    return std::max<int64_t>(
        megabytes(2.0 * tokens * (arrivals + 1.0 * model.top_k * round_up(row_bytes, 512))), 2);
  }
  if (rule.platform == Platform::a3) {
    const int64_t notes_bytes = 3 * (int64_t{model.top_k} + 7) / 8 * 8 * 4 + 64;
    return megabytes(1.0 * model.num_experts * tokens * (2.0 * model.hidden_size + notes_bytes)) + 404;
  }
  if (method == DispatchMethod::mc2) {
    const int copies = std::min(ceil_div(model.num_experts, ranks), model.top_k);
    return megabytes(4.0 * tokens * ranks * copies * model.hidden_size) + 4;
  }
  const int64_t slot_bytes = round_up(tokens * (2 * model.hidden_size + 16 * round_up(model.top_k, 8)), 512);
  return megabytes((model.num_experts + ranks / 4.0) * slot_bytes) + 8;
}

}  // namespace moraine

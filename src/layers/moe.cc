#include "layers/moe.h"

#include <fmt/core.h>

#include <algorithm>

#include "layers/experts.h"
#include "layers/linear.h"
#include "layers/mlp.h"

namespace moraine {
namespace {

constexpr int kMaxExperts = 4096;
constexpr int kMaxTableEntries = 1 << 24;

// Without a bias of its own, which a scheme would take the ranking bias for if it has that name.
Value router_logits(const Scope& scope, Value x, const MoeSpec& spec) {
  if (spec.ranking_bias != "gate.bias") {
    return linear(scope, x, MatrixRole::router, {{spec.router, spec.num_experts, spec.has_biases}});
  }
  return bare_linear(scope, x, MatrixRole::router, "gate.weight", spec.num_experts);
}

std::shared_ptr<const std::vector<int>> read_experts_by_token(const Scope& scope, const MoeSpec& spec,
                                                              int vocab_size) {
  const std::string name = (scope / spec.router).name("tid2eid");
  if (int64_t{vocab_size} * spec.route.top_k > kMaxTableEntries) {
    throw Error("config.json makes {} a table of {} x {}; the limit is {} entries", name, vocab_size,
                spec.route.top_k, kMaxTableEntries);
  }
  const std::vector<int64_t> stored = scope.weights.integers(name, {vocab_size, spec.route.top_k});
  const auto is_expert = [&](int64_t number) { return number >= 0 && number < spec.num_experts; };
  if (!std::ranges::all_of(stored, is_expert)) {
    scope.weights.report(fmt::format(
        "{} names experts outside 0 to {}; check that config.json and the weights belong together", name,
        spec.num_experts - 1));
  }
  std::vector<int> experts(stored.begin(), stored.end());
  // Made-up weights take them in turn.
  while (std::ssize(experts) < int64_t{vocab_size} * spec.route.top_k) {
    experts.push_back(std::ssize(experts) % spec.num_experts);
  }
  return std::make_shared<const std::vector<int>>(std::move(experts));
}

}  // namespace

MoeSpec::MoeSpec(const Config& config, std::string_view intermediate_key, std::string_view top_k_key)
    : intermediate_size(config.size(intermediate_key)),
      route{.top_k = config.size(top_k_key), .renormalize = true} {
  std::string_view count_key = config.has("num_experts") ? "num_experts" : "num_local_experts";
  if (config.has("n_routed_experts")) count_key = "n_routed_experts";
  num_experts = config.size(count_key);
  if (num_experts > kMaxExperts) {
    config.reject(count_key, fmt::format("is {}; the limit is {}", num_experts, kMaxExperts));
  }
  if (route.top_k > num_experts) {
    config.reject(top_k_key, fmt::format("is {}, but there are only {} experts", route.top_k, num_experts));
  }
}

void MoeSpec::limit_to_groups(const Config& config, int default_groups, int default_top_groups) {
  if (config.is_null("n_group")) return;
  route.num_groups = config.size("n_group", default_groups);
  route.top_groups = config.size("topk_group", default_top_groups);
  if (num_experts % route.num_groups != 0) {
    config.reject("n_group",
                  fmt::format("is {}, which does not divide the {} experts", route.num_groups, num_experts));
  }
  const int fewest = ceil_div(route.top_k, num_experts / route.num_groups);
  if (route.top_groups < fewest || route.top_groups > route.num_groups) {
    config.reject("topk_group", fmt::format("is {}, but must be {} to {} for a token to have {} experts",
                                            route.top_groups, fewest, route.num_groups, route.top_k));
  }
}

void MoeSpec::add_shared_experts(const Config& config, int default_count) {
  const int count = config.is_null("n_shared_experts") ? 0 : config.get("n_shared_experts", default_count);
  if (count < 0 || int64_t{count} * intermediate_size > 1 << 24) {
    config.reject("n_shared_experts", fmt::format("is {}, but they must have 0 to 2^24 channels", count));
  }
  shared_size = count * intermediate_size;
}

bool has_experts(const Config& config, int layer) {
  return (layer + 1) % config.size("decoder_sparse_step", 1) == 0 &&
         std::ranges::count(config.get("mlp_only_layers", std::vector<int>()), layer) == 0;
}

Value routes_by_score(const Scope& scope, Value x, const MoeSpec& spec) {
  const Value logits = router_logits(scope, x, spec);
  op::Route route = spec.route;
  if (route.scoring != op::Route::Scoring::softmax) {
    route.bias = scope.weights.vector(scope.name(spec.ranking_bias), spec.num_experts);
  }
  return scope.graph.apply(std::move(route), logits);
}

Value routes_by_token(const Scope& scope, Value x, Value token_ids, const MoeSpec& spec, int vocab_size) {
  op::Route route = spec.route;
  route.experts_by_token = read_experts_by_token(scope, spec, vocab_size);
  return scope.graph.apply(std::move(route), router_logits(scope, x, spec), token_ids);
}

Value moe(const Scope& scope, Value x, Value routes, const MoeSpec& spec) {
  const int width = scope.graph.width(x);
  const Value routed = routed_experts(scope, x, routes,
                                      read_experts(scope, {spec.num_experts, spec.intermediate_size, width,
                                                           spec.has_biases, spec.is_interleaved}),
                                      spec.activation);
  if (!spec.shared_size) return routed;
  if (*spec.shared_size == 0) {
    accept_empty_mlp(scope / "shared_experts", width);
    return routed;
  }
  return scope.graph.apply(
      op::Add{}, routed,
      mlp(scope / "shared_experts", x, *spec.shared_size, spec.shared_have_biases, spec.activation));
}

Value moe(const Scope& scope, Value x, const MoeSpec& spec) {
  return moe(scope, x, routes_by_score(scope, x, spec), spec);
}

}  // namespace moraine

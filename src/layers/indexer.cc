#include "layers/indexer.h"

#include <fmt/core.h>

#include <utility>

#include "base/json.h"
#include "layers/linear.h"

namespace moraine {
namespace {

constexpr int kMaxIndexHeads = 1024;
constexpr int kMaxIndexHeadDim = 4096;
constexpr int kMaxSelected = 1 << 20;

// Whatever rms_norm_eps says.
constexpr NormSpec kIndexKeyNorm = {1e-6F, NormSpec::Kind::layer};

bool shares_selection(const Config& config, int layer) {
  if (layer >= config.size("num_hidden_layers")) return false;  // a draft head
  const std::string_view key = config.has("indexer_types") ? "indexer_types" : "index_topk_pattern";
  if (!config.has(key)) {
    const int64_t since_offset = int64_t{layer} + 1 - config.get("index_skip_topk_offset", 2);
    return since_offset > 0 && since_offset % std::max(config.get("index_topk_freq", 1), 1) != 0;
  }
  auto types = config.get<std::vector<std::string>>(key);
  if (config.json()[std::string(key)].is_string()) {
    const std::string letters = std::exchange(types, {})[0];
    for (const char letter : letters) types.emplace_back(1, letter);
  }
  if (layer >= std::ssize(types)) config.reject(key, fmt::format("has no entry for layer {}", layer));
  const std::string& type = types[layer];
  if (type == "shared" || type == "S") return true;
  if (type != "full" && type != "F") {
    config.reject(key, fmt::format(R"(has "{}", which is neither full nor shared)", type));
  }
  return false;
}

}  // namespace

IndexerSpec IndexerSpec::of_deepseek(const Config& config, int default_heads, int default_top_k) {
  return {.num_heads = config.size("index_n_heads", default_heads, kMaxIndexHeads),
          .head_dim = config.size("index_head_dim", 128, kMaxIndexHeadDim),
          .select = {.top_k = config.size("index_topk", default_top_k, kMaxSelected)}};
}

IndexerSpec IndexerSpec::of_qwen(const Config& config, int default_heads) {
  if (config.get("indexer_kv_heads", 1) != 1) config.reject("indexer_kv_heads", "must be 1");
  IndexerSpec spec{.num_heads = config.size("indexer_n_heads", default_heads, kMaxIndexHeads),
                   .head_dim = config.size("indexer_head_dim", 256, kMaxIndexHeadDim),
                   .select = {.top_k = config.size("indexer_budget", 2048, kMaxSelected)}};
  spec.pool(config, "indexer_budget", config.size("indexer_compress_ratio", 4, kMaxCompressRatio));
  return spec;
}

void IndexerSpec::pool(const Config& config, std::string_view budget_key, int ratio) {
  if (select.top_k % ratio != 0) {
    config.reject(budget_key,
                  fmt::format("is {}, but the indexer selects {} tokens at a time", select.top_k, ratio));
  }
  compress_ratio = ratio;
  select.top_k /= ratio;
  select.gives_positions = select.with_tail = true;
}

// The published formulas scale all of a token's scores alike, which changes no selection.
Value select_keys(GraphBuilder& graph, const BoundedRows& keys, Value queries, std::optional<Value> weights,
                  const IndexerSpec& spec) {
  op::SelectKeys select = spec.select;
  select.cache = cache_rows(graph, keys, {.compress_ratio = spec.compress_ratio});
  return weights ? graph.apply(select, queries, *weights) : graph.apply(select, queries);
}

Value block_indexer(const Scope& scope, Value x, Value angles, Value pool_angles, const IndexerSpec& spec,
                    const NormSpec& norms) {
  GraphBuilder& graph = scope.graph;
  const int query_width = spec.num_heads * spec.head_dim;
  const op::Rotate rotation{spec.head_dim};
  // GGUF files have the two apart, and maybe in two types.
  constexpr MatrixRole kRole = MatrixRole::attention_input;
  const Value both =
      scope.contains("index_q_proj.weight")
          ? linear(scope, x, kRole, {{"index_q_proj", query_width}, {"index_k_proj", spec.head_dim}})
          : linear(scope, x, kRole, {{"index_qk_proj", query_width + spec.head_dim}});
  const Value queries =
      group_norm(scope / "q_layernorm", graph.pick(both, {{0, query_width}}), spec.head_dim, norms);
  const Value means =
      pooled_rows(graph, graph.pick(both, {Range{0, spec.head_dim} + query_width}), spec.compress_ratio);
  const BoundedRows keys =
      BoundedRows::normed(graph, means, read_norm(scope / "k_layernorm", spec.head_dim, norms))
          .rotated(graph, rotation, pool_angles);
  return select_keys(graph, keys, graph.apply(rotation, queries, angles), std::nullopt, spec);
}

LightningIndexers::LightningIndexers(const Config& config, const IndexerSpec& spec, bool has_pools)
    : config_(config), spec_(spec), has_pools_(has_pools) {}

Value LightningIndexers::select(const Scope& scope, Value x, Value query_latent,
                                std::optional<Value> angles) {
  if (shares_selection(config_, scope.layer.value())) {
    if (!selection_) {
      config_.reject("indexer_types",
                     fmt::format("has layer {} share a selection that no layer has made", *scope.layer));
    }
    scope.weights.skip(scope.name(""));
    return *selection_;
  }
  GraphBuilder& graph = scope.graph;
  const int dim = spec_.head_dim;
  const Value weights = linear(scope, x, MatrixRole::gate, {{"weights_proj", spec_.num_heads}});
  Value queries = linear(scope, query_latent, MatrixRole::attention_input, {{"wq_b", spec_.num_heads * dim}});
  BoundedRows keys = BoundedRows::normed(graph, linear(scope, x, MatrixRole::attention_input, {{"wk", dim}}),
                                         read_norm(scope / "k_norm", dim, kIndexKeyNorm));
  if (angles) {
    const op::Rotate rotation{.head_dim = dim, .interleaved = spec_.interleaved};
    queries = graph.apply(rotation, queries, *angles);
    keys = keys.rotated(graph, rotation, *angles);
  }
  if (has_pools_) {
    const Value gates = bare_linear(scope, x, MatrixRole::gate, "index_kpool_compress_gate", dim);
    keys.rows = pooled_rows(
        graph, graph.concat({keys.rows, gates}), spec_.compress_ratio,
        scope.weights.bare_matrix(scope.name("index_kpool_compress_ape"), {spec_.compress_ratio, dim}));
  }
  selection_ = select_keys(graph, keys, queries, weights, spec_);
  return *selection_;
}

}  // namespace moraine

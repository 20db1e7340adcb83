#include "layers/ngram_memory.h"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <numeric>

#include "base/json.h"
#include "layers/cached_rows.h"
#include "layers/convolution.h"
#include "layers/linear.h"

namespace moraine {
namespace {

constexpr int kMaxNgramSize = 16;
constexpr int kMaxHeadsPerNgram = 64;
constexpr int kMaxTableShards = 1 << 14;
constexpr int kMaxTableRows = 1 << 30;

int64_t prime_after(int64_t number) {
  const auto is_prime = [](int64_t candidate) {
    int64_t divisor = 2;
    while (divisor * divisor <= candidate && candidate % divisor != 0) ++divisor;
    return candidate > 1 && divisor * divisor > candidate;
  };
  while (!is_prime(number + 1)) ++number;
  return number + 1;
}

// Each head of each layer has the next prime number of rows.
std::vector<op::NgramEmbed::Head> ngram_heads(const Config& config, int ngram_size, int index) {
  const int heads_each = config.size("heads_per_ngram", 8, kMaxHeadsPerNgram);
  const int num_heads = (ngram_size - 1) * heads_each;
  int64_t prime = config.size("ngram_vocab_size_base", 20'000'000, kMaxTableRows) - 1;
  for (int earlier = 0; earlier < index * num_heads; ++earlier) prime = prime_after(prime);
  std::vector<op::NgramEmbed::Head> heads;
  for (int head = 0, first = 0; head < num_heads; ++head, first = heads.back().rows.end) {
    prime = prime_after(prime);
    if (first + prime > kMaxTableRows) {
      config.reject("ngram_vocab_size_base",
                    fmt::format("makes a table of more than {} rows", kMaxTableRows));
    }
    heads.push_back({2 + head / heads_each, Range{0, static_cast<int>(prime)} + first});
  }
  return heads;
}

// Odd, from SplitMix64, and small enough that no product with an id overflows.
std::vector<int64_t> seeded_multipliers(const Config& config, int ngram_size, int index) {
  constexpr uint64_t kGamma = 0x9E3779B97F4A7C15;
  const Json given = config.has("seed") ? config.json()["seed"] : Json(1234);
  if (!given.is_number_integer()) config.reject("seed", "must be a whole number");
  const auto seed = given.get<uint64_t>();
  const uint64_t bound = INT64_MAX / config.size("vocab_size") / 2;
  std::vector<int64_t> multipliers;
  for (int i = 0; i < ngram_size; ++i) {
    uint64_t x = seed + int64_t{10007} * index + kGamma * (i + 2);
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    multipliers.push_back(static_cast<int64_t>(2 * ((x ^ x >> 31) % bound) + 1));
  }
  return multipliers;
}

// A checkpoint may store what the config determines. Multipliers are then taken from it.
void take_stored_hashes(const Scope& scope, op::NgramEmbed& op) {
  const auto stored = [&](std::string_view name, size_t size) {
    return scope.contains(name) ? scope.weights.integers(scope.name(name), {static_cast<int64_t>(size)})
                                : std::vector<int64_t>();
  };
  if (auto multipliers = stored("layer_multipliers", op.multipliers.size()); !multipliers.empty()) {
    op.multipliers = std::move(multipliers);
  }
  const auto require = [&](std::string_view name, const auto& of_head) {
    const std::vector<int64_t> values = stored(name, op.heads.size());
    if (values.empty() || std::ranges::equal(values, op.heads, {}, {}, of_head)) return;
    scope.weights.report(
        fmt::format("{} does not follow from ngram_vocab_size_base; check that config.json and the weights "
                    "belong together",
                    scope.name(name)));
  };
  require("ngram_heads_vocab_sizes", [](const op::NgramEmbed::Head& head) { return head.rows.size(); });
  require("ngram_heads_offsets", [](const op::NgramEmbed::Head& head) { return head.rows.begin; });
}

// Stored whole, or in shards of equal length but for the last.
Matrix read_ngram_table(const Scope& scope, const Config& config, int num_rows, int width) {
  const int padded = round_up(num_rows, config.size("make_ngram_vocab_size_divisible_by", 128));
  if (!scope.contains("shard_0.weight")) return scope.weights.matrix(scope.prefix, {padded, width});
  const int rows_each = ceil_div(padded, config.size("split_ngram_parts", 512, kMaxTableShards));
  std::vector<Matrix> shards;
  for (int first = 0; first < padded; first += rows_each) {
    shards.push_back(scope.weights.matrix(scope.name(fmt::format("shard_{}", shards.size())),
                                          {std::min(rows_each, padded - first), width}));
    if (shards.back().format == shards[0].format) continue;
    scope.weights.report(
        fmt::format("{} and {} differ in type; export the model again", shards.back().name, shards[0].name));
    shards.back().format = shards[0].format;
  }
  return concatenate(std::move(shards));
}

// Each rank holds the rows of its own heads, unless there are too few.
Value ngram_embeddings(const Scope& scope, const Config& config, int ngram_size, int index) {
  GraphBuilder& graph = scope.graph;
  const auto separators = config.get<std::vector<int>>("eos_token_id");
  if (separators.empty()) config.reject("eos_token_id", "is empty, but n-grams end at that token");
  op::NgramEmbed op{.heads = ngram_heads(config, ngram_size, index),
                    .multipliers = seeded_multipliers(config, ngram_size, index),
                    .separator = separators[0]};
  take_stored_hashes(scope, op);
  const auto num_heads = static_cast<int>(op.heads.size());
  const int width = config.size("ple_embed_dim", config.size("hidden_size"));
  if (width % num_heads != 0) {
    config.reject("ple_embed_dim",
                  fmt::format("is {}, which the {} n-gram heads do not divide", width, num_heads));
  }
  const Matrix stored =
      read_ngram_table(scope / "ngram_embedding", config, op.heads.back().rows.end, width / num_heads);

  const Shard shard = num_heads < scope.shard.layout.tensor ? Shard() : scope.shard;
  const Split split = shard.split(num_heads, "n-gram heads");
  op.heads = {op.heads.begin() + shard.own(split).begin, op.heads.begin() + shard.own(split).end};
  const Range rows{op.heads.front().rows.begin, op.heads.back().rows.end};
  for (op::NgramEmbed::Head& head : op.heads) head.rows = head.rows + -rows.begin;
  op.table = graph.add_matrix(slice_outputs(scope.recipe({stored}, MatrixRole::embedding)[0], rows));

  std::vector<int> lags(ngram_size);
  std::iota(lags.begin(), lags.end(), 0);
  const Value ids = recent_rows(graph, graph.apply(op::TokenId{}), std::move(lags));
  return op::gather_columns(graph, graph.apply(std::move(op), ids), in_columns(split, width / num_heads));
}

}  // namespace

Value ngram_memory(const Scope& scope, Value streams, const Config& config, int index,
                   const NormSpec& norms) {
  GraphBuilder& graph = scope.graph;
  const int width = config.size("hidden_size");
  const int ngram_size = config.size("ngram_size", 3, kMaxNgramSize);
  if (ngram_size < 2) config.reject("ngram_size", "must be 2 or more");
  const auto each_normed = [&](std::string_view name, Value x) {
    return group_norm(scope / name, x, width, norms, /*has_own_gains=*/true);
  };

  const Value found = ngram_embeddings(scope / "ple_embedding", config, ngram_size, index);
  const Value keys = linear(scope, found, MatrixRole::gate, {{"key_proj", graph.width(streams)}});
  const Value value = linear(scope, found, MatrixRole::gate, {{"value_proj", width}});
  const Value normed_keys = each_normed("norm_key", keys);
  const Value matches = graph.apply(op::MatchStreams{graph.width(streams) / width}, normed_keys,
                                    each_normed("norm_query", streams));
  const Value taken = graph.apply(op::MixStreams{1}, value, matches);
  const Value smoothed = dilated_convolution(scope / "conv1d", each_normed("norm_conv", taken),
                                             config.size("ple_conv_kernel_size", 4, kMaxTaps), ngram_size);
  return graph.apply(op::Add{}, taken, graph.apply(op::SigmoidMul{}, smoothed, smoothed));
}

}  // namespace moraine

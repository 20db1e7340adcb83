#include "graph/ops/attention.h"

#include <cmath>
#include <numeric>

#include "graph/builder.h"
#include "graph/evaluation.h"
#include "graph/ops/operands.h"

namespace moraine::op {
namespace {

using scalar::joined;
using scalar::split;

// In halves, as far as there are angles.
Row rotated(Row x, const Row& angles) {
  const size_t half = angles.size() / 2;
  for (size_t i = 0; i < half; ++i) {
    const float first = x[i];
    const float second = x[half + i];
    x[i] = first * angles[i] - second * angles[half + i];
    x[half + i] = second * angles[i] + first * angles[half + i];
  }
  return x;
}

// The even entries, then the odd ones.
Row deinterleaved(const Row& x) {
  Row y(x.size());
  for (size_t i = 0; i < x.size(); ++i) y[i % 2 * x.size() / 2 + i / 2] = x[i];
  return y;
}

// `size` values from `offset`, summed by the softmax of the query's products with the keys from `offset`.
Row attended(const Row& query, float scale, std::span<const CacheEntry* const> entries, size_t offset,
             int size, std::optional<float> sink = std::nullopt) {
  std::vector<double> scores;
  std::vector<std::span<const float>> values;
  for (const CacheEntry* entry : entries) {
    scores.push_back(scalar::dot(query, std::span(entry->keys).subspan(offset)) * scale);
    values.push_back(std::span(entry->values).subspan(offset));
  }
  return scalar::attended(std::move(scores), values, size, sink);
}

}  // namespace

ValueTypes RopeAngles::infer(const Operands& in) const {
  const auto half = static_cast<int>(frequencies.size());
  if (!axes.empty()) in.expect("the number of axes", std::ssize(axes), half);
  for (const int axis : axes) {
    in.expect_at_most("an axis, from 1,", axis + 1, in.graph.inputs.at(positions).width);
  }
  return {{.width = 2 * half}};
}

Row RopeAngles::evaluate(Evaluation& at) const {
  const std::optional<Row> on_axes = axes.empty() ? std::nullopt : at.bound_row(positions, at.row());
  Row angles(2 * frequencies.size());
  for (size_t i = 0; i < frequencies.size(); ++i) {
    const float position = on_axes ? (*on_axes)[axes[i]] : static_cast<float>(at.step().positions[at.row()]);
    const double angle = position * frequencies[i];
    angles[i] = std::cos(angle) * amplitude;
    angles[frequencies.size() + i] = std::sin(angle) * amplitude;
  }
  return angles;
}

ValueTypes Rotate::infer(const Operands& in) const {
  in.expect_multiple("the width", in.floats(0).width, head_dim);
  in.expect_at_most("the last rotated column", first_column + in.floats(1).width, head_dim);
  return {in.floats(0)};
}

Row Rotate::evaluate(Evaluation& at) const {
  Row x = at.input(0);
  const Row& angles = at.input(1);
  const int half = static_cast<int>(angles.size()) / 2;
  for (size_t head = 0; head < x.size(); head += head_dim) {
    for (int i = 0; i < half; ++i) {
      const auto [first, second] = pair(i, half);
      const Row turned = rotated({x[head + first], x[head + second]}, {angles[i], angles[half + i]});
      x[head + first] = turned[0];
      x[head + second] = turned[1];
    }
  }
  return x;
}

ValueTypes RopeCache::infer(const Operands& in) const {
  const CacheSpec& spec = in.graph.caches.at(cache);
  const int query_width = in.floats(0).width - 2 * spec.width();
  in.expect_multiple("the width of the queries", query_width, spec.width());
  in.expect_at_most("the width of the angles", in.floats(1).width, spec.head_dim);
  if (query_norm) in.expect_norm(*query_norm, spec.head_dim);
  if (key_norm) in.expect_norm(*key_norm, spec.head_dim);
  return {{.width = query_width}};
}

Row RopeCache::evaluate(Evaluation& at) const {
  const CacheSpec& spec = at.graph().caches[cache];
  const auto rotated_heads = [&](const Row& heads, const std::optional<Norm>& norm) {
    Row y;
    for (const Row& head : split(heads, spec.head_dim)) {
      y = joined(std::move(y), rotated(norm ? scalar::normed(head, *norm) : head, at.input(1)));
    }
    return y;
  };
  const Row& qkv = at.input(0);
  const auto values = qkv.end() - spec.width();
  const auto keys = values - spec.width();
  at.write_cache(cache, {rotated_heads({keys, values}, key_norm), {values, qkv.end()}});
  return rotated_heads({qkv.begin(), keys}, query_norm);
}

ValueTypes Attention::infer(const Operands& in) const {
  in.expect_multiple("the width", in.floats(0).width, in.graph.caches.at(cache).width());
  if (sinks) in.expect_size(*sinks, in.floats(0).width / in.graph.caches[cache].head_dim);
  return {in.floats(0)};
}

Row Attention::evaluate(Evaluation& at) const {
  const CacheSpec& spec = at.graph().caches[cache];
  const std::vector<const CacheEntry*> entries = at.visible_entries(cache);
  const std::vector<Row> queries = split(at.input(0), spec.head_dim);
  Row y;
  for (size_t head = 0; head < queries.size(); ++head) {
    const size_t offset = head / (queries.size() / spec.num_heads) * spec.head_dim;
    const auto sink = sinks ? std::optional(sinks->read()[head]) : std::nullopt;
    y = joined(std::move(y), attended(queries[head], scale, entries, offset, spec.head_dim, sink));
  }
  return y;
}

ValueTypes LatentCache::infer(const Operands& in) const {
  const CacheSpec& spec = in.graph.caches.at(cache);
  const int rotary_dim = spec.head_dim - spec.latent_rank.value();
  in.expect("the width of latent and key", in.floats(1).width, spec.head_dim);
  in.expect("the width of the angles", in.floats(2).width, rotary_dim);
  in.expect_multiple("the width of the queries", in.floats(0).width, num_heads);
  in.expect_at_most("the rotary size", rotary_dim, in.floats(0).width / num_heads);
  in.expect_norm(norm, *spec.latent_rank);
  return {{.width = num_heads * rotary_dim}};
}

Row LatentCache::evaluate(Evaluation& at) const {
  const Row& angles = at.input(2);
  const auto rotated_end = [&](const Row& x) {
    const Row end(x.end() - std::ssize(angles), x.end());
    return rotated(interleaved ? deinterleaved(end) : end, angles);
  };
  const Row& compressed = at.input(1);
  const Row key = joined(scalar::normed({compressed.begin(), compressed.end() - std::ssize(angles)}, norm),
                         rotated_end(compressed));
  at.write_cache(cache, {key, key});
  Row y;
  for (const Row& head : split(at.input(0), at.input(0).size() / num_heads)) {
    y = joined(std::move(y), rotated_end(head));
  }
  return y;
}

ValueTypes LatentAttention::infer(const Operands& in) const {
  const CacheSpec& spec = in.graph.caches.at(cache);
  const int rank = spec.latent_rank.value();
  if (spec.window) in.reject("a cache of latents has no window");
  in.expect_multiple("the width", in.floats(0).width, rank);
  in.expect("the rotary width", in.floats(1).width, in.floats(0).width / rank * (spec.head_dim - rank));
  return {in.floats(0)};
}

Row LatentAttention::evaluate(Evaluation& at) const {
  const CacheSpec& spec = at.graph().caches[cache];
  const int rank = *spec.latent_rank;
  const std::vector<const CacheEntry*> entries = at.visible_entries(cache);
  const std::vector<Row> queries = split(at.input(0), rank);
  const std::vector<Row> rotary = split(at.input(1), spec.head_dim - rank);
  Row y;
  for (size_t head = 0; head < queries.size(); ++head) {
    y = joined(std::move(y), attended(joined(queries[head], rotary[head]), scale, entries, 0, rank));
  }
  return y;
}

ValueTypes MultiHeadLatentAttention::infer(const Operands& in) const {
  write.infer(in);
  in.expect("the number of matrices", std::ssize(matrices), 2 * write.num_heads);
  return {{.width = write.num_heads * in.graph.matrices.at(matrices.back()).outputs}};
}

Value MultiHeadLatentAttention::expand(GraphBuilder& graph, std::span<const Value> inputs) const {
  const auto first_value = matrices.begin() + write.num_heads;
  const Value rotary_queries = graph.apply(write, inputs[0], inputs[1], inputs[2]);
  const Value queries = graph.apply(HeadLinear{{matrices.begin(), first_value}}, inputs[0]);
  const Value latents = graph.apply(LatentAttention{write.cache, scale}, queries, rotary_queries);
  return graph.apply(HeadLinear{{first_value, matrices.end()}}, latents);
}

ValueTypes EncoderAttention::infer(const Operands& in) const {
  in.expect_multiple("the width", in.floats(0).width, 3 * (head_dim > 0 ? head_dim : in.floats(1).width));
  return {{.width = in.floats(0).width / 3}};
}

Row EncoderAttention::evaluate(Evaluation& at) const {
  const int dim = head_dim > 0 ? head_dim : at.input_type(1).width;
  const auto turned = [&](const Row& x, int row) { return head_dim > 0 ? x : rotated(x, at.input(1, row)); };
  const auto thirds = [&](int row) { return split(at.input(0, row), at.input(0).size() / 3); };
  auto& own_sequence = at.carried<std::vector<CacheEntry>>();
  for (int row = at.sequence().begin + static_cast<int>(own_sequence.size()); row < at.sequence().end;
       ++row) {
    CacheEntry& entry = own_sequence.emplace_back(CacheEntry{.values = thirds(row)[2]});
    for (const Row& key : split(thirds(row)[1], dim)) {
      entry.keys = joined(std::move(entry.keys), turned(key, row));
    }
  }
  std::vector<const CacheEntry*> entries(own_sequence.size());
  std::iota(entries.begin(), entries.end(), own_sequence.data());
  Row y;
  for (const Row& query : split(thirds(at.row())[0], dim)) {
    const Row head = attended(turned(query, at.row()), scale, entries, y.size(), dim);
    y = joined(std::move(y), head);
  }
  return y;
}

}  // namespace moraine::op

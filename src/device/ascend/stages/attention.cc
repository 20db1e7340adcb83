#include <algorithm>
#include <array>
#include <climits>

#include "device/ascend/coverage.h"
#include "device/ascend/products.h"
#include "device/ascend/stages/stage.h"

namespace moraine::ascend {
namespace {

View normed_heads(Queue& queue, const View& heads, const std::optional<NormWeights>& weights, View y) {
  weights ? norm(queue, heads, *weights, y) : copy(queue, heads, y);
  return y;
}

// The rotary ends of heads as a temporary, with their pairs as halves.
View rotary_ends(Queue& queue, const View& heads, int size, bool are_interleaved) {
  const View ends = heads.columns(Range{-size, 0} + heads.width());
  if (!are_interleaved) return contiguous(queue, ends);
  return contiguous(queue, ends.unflatten(2, {size / 2, 2}).permute({0, 1, 3, 2})).reshape(ends.shape);
}

}  // namespace

// Those that read it have tables of their own.
Stage make_stage(const op::RopeAngles& /*op*/, const Node& /*node*/, Workbench& /*at*/) {
  return [] {};
}

Stage make_stage(const op::RopeCache& op, const Node& node, Workbench& at) {
  const CacheSpec& spec = at.graph.caches[op.cache];
  const auto send = [&](const std::optional<Norm>& norm) {
    return norm ? std::optional(at.weights.norm(*norm)) : std::nullopt;
  };
  return [&at, &op, &spec, &tables = at.rotary.for_heads(node.inputs[1], spec.head_dim),
          query_norm = send(op.query_norm), key_norm = send(op.key_norm), qkv = at[node.inputs[0]],
          y = at[node.outputs[0]]] {
    Queue& queue = at.queue;
    const auto heads = [&](Range columns) { return (*qkv).columns(columns).heads(spec.head_dim); };
    const Range key_columns = Range{0, spec.width()} + (*y).width();
    const View queries =
        normed_heads(queue, heads({0, key_columns.begin}), query_norm, (*y).heads(spec.head_dim));
    const View keys =
        normed_heads(queue, heads(key_columns), key_norm, queue.temporary_like(heads(key_columns)));
    const View values = contiguous(queue, heads(key_columns + spec.width()));
    tables.rotate(queue, queries, keys);
    queue.outside_graphs([=, &at, &op] { at.caches.write(op.cache, keys, values); });
  };
}

Stage make_stage(const op::Attention& op, const Node& node, Workbench& at) {
  return [&at, &op, dim = at.graph.caches[op.cache].head_dim, queries = at[node.inputs[0]],
          y = at[node.outputs[0]]] {
    at.queue.outside_graphs([&at, &op, queries = (*queries).heads(dim), y = (*y).heads(dim)] {
      at.caches.attend(op.cache, queries, std::nullopt, op.scale, y);
    });
  };
}

// In the absorbed form. It is one stage so that the layer's graph is cut once.
Stage make_stage(const op::MultiHeadLatentAttention& op, const Node& node, Workbench& at) {
  const op::LatentCache& write = op.write;
  const int rank = *at.graph.caches[write.cache].latent_rank;
  const int rotary_dim = at.graph.type(node.inputs[2]).width;
  const std::span matrices(op.matrices);
  return [=, &at, &op, &node, &write, &tables = at.rotary.for_heads(node.inputs[2], rotary_dim),
          latent_norm = at.weights.norm(write.norm),
          &to_latents = at.weights.floats(matrices.first(write.num_heads), at.type),
          &to_values = at.weights.floats(matrices.last(write.num_heads), at.type)] {
    Queue& queue = at.queue;
    const auto by_head = [](const View& x, int count) { return x.heads(x.width() / count); };
    const View queries = by_head(*at[node.inputs[0]], write.num_heads);
    const View compressed = by_head(*at[node.inputs[1]], 1);
    const View latents = queue.temporary_like(compressed.columns({0, rank}));
    norm(queue, compressed.columns({0, rank}), latent_norm, latents);
    const View rotary_queries = rotary_ends(queue, queries, rotary_dim, write.interleaved);
    const View rotary_keys = rotary_ends(queue, compressed, rotary_dim, write.interleaved);
    tables.rotate(queue, rotary_queries, rotary_keys);

    const View absorbed = queue.temporary(at.type, {queries.rows(), write.num_heads, rank});
    const View attended = queue.temporary_like(absorbed);
    linear_by_head(queue, queries.columns({0, to_latents.values.width()}), to_latents, absorbed);
    queue.outside_graphs([=, &at, &op] {
      at.caches.write(op.write.cache, latents, rotary_keys);
      at.caches.attend(op.write.cache, absorbed, rotary_queries, op.scale, attended);
    });
    linear_by_head(queue, attended, to_values, by_head(*at[node.outputs[0]], write.num_heads));
  };
}

// Heads are padded with zeros to a size that the operators take: Qwen3-VL's from 72 to 128. Each half is
// padded by itself, so that the rotation still pairs the right columns.
Stage make_stage(const op::EncoderAttention& op, const Node& node, Workbench& at) {
  const int dim = at.graph.type(node.inputs[1]).width;
  const int padded_dim = *std::ranges::lower_bound(kHeadSizes, dim);
  const int num_heads = at.graph.type(node.outputs[0]).width / dim;
  return [=, &at, &op, &tables = at.rotary.for_heads(node.inputs[1], padded_dim), qkv = at[node.inputs[0]],
          y = at[node.outputs[0]]] {
    Queue& queue = at.queue;
    const auto halves = [&](const View& heads) {
      return heads.unflatten(2, {2, padded_dim / 2}).columns({0, dim / 2});
    };
    const Shape unpadded{num_heads, 2, dim / 2};
    const auto padded = [&](int third) {
      View heads = queue.temporary(at.type, {(*y).rows(), num_heads, padded_dim});
      queue.zero(heads);
      copy(queue, (*qkv).columns(Range{third, third + 1} * (*y).width()).unflatten(1, unpadded),
           halves(heads));
      return heads;
    };
    const std::array inputs{padded(0), padded(1), padded(2)};
    const View attended = queue.temporary_like(inputs[0]);
    tables.rotate(queue, inputs[0], inputs[1]);
    queue.outside_graphs([=, &at, &op] {
      for (const Range image : at.running.step->sequences) {
        const auto own = [&](const View& rows) { return rows[image].unflatten(0, {1, image.size()}); };
        at.queue.launch(MORAINE_ACLNN(PromptFlashAttentionV3), own(inputs[0]), own(inputs[1]), own(inputs[2]),
                        nullptr,
                        /*atten_mask=*/nullptr, nullptr, nullptr, /*five scales*/ nullptr, nullptr, nullptr,
                        nullptr, nullptr, num_heads, op.scale, INT_MAX, INT_MAX, "BSND", 0, /*sparse_mode=*/0,
                        /*inner_precise=*/0, own(attended));
      }
    });
    copy(queue, halves(attended), (*y).unflatten(1, unpadded));
  };
}

}  // namespace moraine::ascend

#include "layers/attention.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "layers/cache_scales.h"
#include "layers/cached_rows.h"
#include "layers/linear.h"

namespace moraine {
namespace {

constexpr int kMaxHeads = 1024;
constexpr int kMaxHeadDim = 4096;

std::optional<CacheSpec::Scales> int8_scales(const Scope& scope, const AttentionSpec& spec, Range own) {
  const int width = spec.num_kv_heads * spec.head_dim;
  const auto keys = scope.weights.cache_quantization(scope.name("k_proj"), width);
  const auto values = scope.weights.cache_quantization(scope.name("v_proj"), width);
  if (keys && values) {
    return {{{slice(keys->scale, own), slice(keys->offset, own)},
             {slice(values->scale, own), slice(values->offset, own)}}};
  }
  if (keys || values) {
    scope.weights.report(
        fmt::format("{} has int8 cache scales for only one of k_proj and v_proj", scope.prefix));
  }
  return std::nullopt;
}

// This rank's heads of one layer.
class AttentionHeads {
 public:
  AttentionHeads(const Scope& scope, Value x, Value angles, const AttentionSpec& spec,
                 std::optional<Norm> input_norm = std::nullopt)
      : scope_(scope),
        graph_(scope.graph),
        spec_(spec),
        x_(x),
        angles_(angles),
        input_norm_(input_norm ? *std::move(input_norm) : graph_.norm_that_made(x)),
        split_(scope.shard.split_heads(spec.num_heads, spec.num_kv_heads, "attention heads")),
        own_heads_(scope.shard.own(split_.heads)),
        own_keys_(scope.shard.own(split_.key_heads) * spec.head_dim) {}

  Value attend_to_all() {
    const Value qkv = project();
    op::RopeCache write;
    Vector key_bounds;
    if (spec_.head_norm) {
      write.query_norm = head_norm("q_norm");
      write.key_norm = head_norm("k_norm");
      key_bounds = bounds_of(*write.key_norm, num_key_heads());
    } else if (spec_.width_norm) {
      key_bounds = slice(bounds_of(read_norm(scope_ / "k_norm", kv_width(), *spec_.width_norm)), own_keys_);
    } else {
      key_bounds = bounds_of_projection("k_proj");
    }
    write.cache = graph_.add_cache(
        {.num_heads = num_key_heads(),
         .head_dim = spec_.head_dim,
         .int8 = int8_scales(scope_, spec_, own_keys_),
         .narrow = {{narrow_scales(rotated_bounds(key_bounds, spec_.head_dim, graph_.width(angles_))),
                     narrow_scales(value_bounds())}},
         .window = spec_.window});
    return attend(write.cache, graph_.apply(write, qkv, angles_));
  }

  // Each head's key and value lie together, since few neighbours are read with them.
  Value attend_to(Value selection) {
    const int dim = spec_.head_dim;
    const Value qkv = project();
    const Range keys = Range{0, own_keys_.size()} + query_width();
    const BoundedRows rotated = BoundedRows::normed(graph_, graph_.pick(qkv, {keys}), head_norm("k_norm"))
                                    .rotated(graph_, {dim}, angles_);
    std::vector<Range> by_head;
    for (int first = 0; first < keys.size(); first += dim) {
      by_head.insert(by_head.end(), {Range{0, dim} + first, Range{0, dim} + keys.size() + first});
    }
    const Value keys_and_values = graph_.concat({rotated.rows, graph_.pick(qkv, {keys + keys.size()})});
    const CacheId cache = cache_rows(graph_,
                                     {graph_.pick(keys_and_values, by_head),
                                      picked_bounds(joined_bounds(rotated.bounds, value_bounds()), by_head)},
                                     {.num_heads = num_key_heads()});
    const Value queries = normed_and_rotated(graph_.pick(qkv, {{0, query_width()}}));
    return finish(
        graph_.apply(op::SparseAttention{{cache}, dim, {dim, 2 * dim}, spec_.scale}, queries, selection));
  }

  Value attend_over(CacheId cache) {
    for (const char* unused : {"k_proj.", "v_proj.", "k_norm."}) scope_.weights.skip(scope_.name(unused));
    return attend(cache,
                  normed_and_rotated(linear(scope_, x_, MatrixRole::attention_input, {query_projection()})));
  }

 private:
  int query_width() const { return own_heads_.size() * spec_.head_dim; }
  int kv_width() const { return spec_.num_kv_heads * spec_.head_dim; }
  int num_key_heads() const { return own_keys_.size() / spec_.head_dim; }
  Norm head_norm(std::string_view name) const {
    return read_norm(scope_ / name, spec_.head_dim, spec_.head_norm.value());
  }

  Projection key_projection(std::string_view name) const {
    return {name, kv_width(), spec_.has_qkv_bias, own_keys_};
  }
  Projection query_projection() const {
    const int size = spec_.head_dim * (spec_.has_output_gate ? 2 : 1);
    return {"q_proj", spec_.num_heads * size, spec_.has_qkv_bias, own_heads_ * size};
  }

  Vector bounds_of_projection(std::string_view name) const {
    const MatrixShape shape{kv_width(), graph_.width(x_), spec_.has_qkv_bias};
    return bounds_of(slice_outputs(scope_.weights.matrix(scope_.name(name), shape), own_keys_), input_norm_);
  }

  Vector value_bounds() const {
    if (spec_.value_norm_epsilon) return bounds_of(norm_without_gain(spec_.head_dim, 0), num_key_heads());
    return bounds_of_projection(spec_.values_are_keys ? "k_proj" : "v_proj");
  }

  // Returns [queries, keys, values].
  Value project() {
    if (spec_.width_norm) return project_and_norm_all_heads();
    constexpr MatrixRole kRole = MatrixRole::attention_input;
    Value qkv = spec_.values_are_keys
                    ? linear(scope_, x_, kRole, {query_projection(), key_projection("k_proj")})
                    : linear(scope_, x_, kRole,
                             {query_projection(), key_projection("k_proj"), key_projection("v_proj")});
    if (spec_.has_output_gate) qkv = take_gates_out(qkv);
    if (!spec_.values_are_keys && !spec_.value_norm_epsilon) return qkv;
    Value values = graph_.pick(qkv, {Range{-own_keys_.size(), 0} + graph_.width(qkv)});
    if (spec_.value_norm_epsilon) {
      values = graph_.apply(
          op::GroupNorm{norm_without_gain(spec_.head_dim, *spec_.value_norm_epsilon), spec_.head_dim},
          values);
    }
    return graph_.concat({graph_.pick(qkv, {{0, query_width() + own_keys_.size()}}), values});
  }

  // Such a norm needs the heads of every rank.
  Value project_and_norm_all_heads() {
    const Range queries{0, spec_.num_heads * spec_.head_dim};
    const Range keys = Range{0, kv_width()} + queries.end;
    const Split shares = scope_.shard.split(keys.end + kv_width(), "channels in a layer");
    const Value share = linear(scope_, x_, MatrixRole::attention_input,
                               {query_projection(), key_projection("k_proj"), key_projection("v_proj")},
                               {scope_.shard.own(shares)});
    const Value all = op::gather_columns(graph_, share, shares);
    const auto normed = [&](std::string_view name, Range columns, Range own) {
      return graph_.pick(
          group_norm(scope_ / name, graph_.pick(all, {columns}), columns.size(), *spec_.width_norm), {own});
    };
    return graph_.concat({normed("q_norm", queries, own_heads_ * spec_.head_dim),
                          normed("k_norm", keys, own_keys_), graph_.pick(all, {own_keys_ + keys.end})});
  }

  // Each head's gates follow its queries.
  Value take_gates_out(Value projected) {
    const int dim = spec_.head_dim;
    std::vector<Range> qkv;
    std::vector<Range> gates;
    for (int head = 0; head < own_heads_.size(); ++head) {
      qkv.push_back(Range{0, dim} + 2 * head * dim);
      gates.push_back(qkv.back() + dim);
    }
    qkv.push_back({gates.back().end, graph_.width(projected)});
    gates_ = graph_.pick(projected, std::move(gates));
    return graph_.pick(projected, std::move(qkv));
  }

  Value normed_and_rotated(Value queries) {
    const Value normed = graph_.apply(op::GroupNorm{head_norm("q_norm"), spec_.head_dim}, queries);
    return graph_.apply(op::Rotate{spec_.head_dim}, normed, angles_);
  }

  Value attend(CacheId cache, Value queries) {
    op::Attention op{cache, spec_.scale};
    if (spec_.has_sinks) {
      op.sinks = slice(scope_.weights.vector(scope_.name("sinks"), spec_.num_heads), own_heads_);
    }
    return finish(graph_.apply(std::move(op), queries));
  }

  Value finish(Value heads) {
    if (gates_) heads = graph_.apply(op::SigmoidMul{}, heads, *gates_);
    return row_parallel_linear(scope_, heads, in_columns(split_.heads, spec_.head_dim),
                               MatrixRole::attention_output,
                               {"o_proj", graph_.width(x_), spec_.has_output_bias});
  }

  const Scope& scope_;
  GraphBuilder& graph_;
  const AttentionSpec& spec_;
  Value x_;
  Value angles_;
  Norm input_norm_;
  HeadSplit split_;
  Range own_heads_;
  Range own_keys_;  // in columns
  std::optional<Value> gates_;
};

}  // namespace

AttentionSpec::AttentionSpec(const Config& config, std::optional<int> default_head_dim)
    : num_heads(config.size("num_attention_heads", std::nullopt, kMaxHeads)),
      num_kv_heads(config.size("num_key_value_heads", num_heads)),
      head_dim(config.size("head_dim", default_head_dim.value_or(config.size("hidden_size") / num_heads),
                           kMaxHeadDim)),
      scale(static_cast<float>(1 / std::sqrt(head_dim))),
      has_qkv_bias(config.get("attention_bias", false)),
      has_output_bias(has_qkv_bias) {
  if (num_heads % num_kv_heads != 0) {
    config.reject("num_key_value_heads",
                  fmt::format("is {}, which does not divide the {} heads", num_kv_heads, num_heads));
  }
}

std::string_view type_of_layer(const Config& config, std::string_view key, int layer,
                               std::initializer_list<std::string_view> types) {
  const auto given = config.get<std::vector<std::string>>(key);
  if (layer >= std::ssize(given)) config.reject(key, fmt::format("has no entry for layer {}", layer));
  const auto* type = std::ranges::find(types, given[layer]);
  if (type == types.end()) {
    config.reject(key,
                  fmt::format("has \"{}\", which is neither {}", given[layer], fmt::join(types, " nor ")));
  }
  return *type;
}

bool has_layer_type(const Config& config, int layer, std::string_view type) {
  return type_of_layer(config, "layer_types", layer, {"full_attention", type}) == type;
}

Value attention(const Scope& scope, Value x, Value rope_angles, const AttentionSpec& spec,
                const AttentionOptions& options) {
  AttentionHeads heads(scope, x, rope_angles, spec, options.input_norm);
  return options.selection ? heads.attend_to(*options.selection) : heads.attend_to_all();
}

Value attention_over(CacheId cache, const Scope& scope, Value x, Value rope_angles,
                     const AttentionSpec& spec) {
  return AttentionHeads(scope, x, rope_angles, spec).attend_over(cache);
}

}  // namespace moraine

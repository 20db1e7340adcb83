#pragma once

#include <optional>

#include "checkpoint/config.h"
#include "layers/norm.h"

namespace moraine {

struct AttentionSpec {
  // The head counts and sizes. Without `default_head_dim`, the heads share the hidden size.
  explicit AttentionSpec(const Config& config, std::optional<int> default_head_dim = std::nullopt);

  int num_heads;
  int num_kv_heads;
  int head_dim;
  float scale;
  bool has_qkv_bias;
  bool has_output_bias;
  bool has_output_gate = false;             // q_proj also makes a sigmoid gate for each output of a head
  std::optional<NormSpec> head_norm;        // on each query and key head
  std::optional<NormSpec> width_norm;       // or on all queries together, and on all keys
  std::optional<float> value_norm_epsilon;  // if each value head has a norm, which has no gain
  bool values_are_keys = false;             // as those are before their norm
  bool has_sinks = false;
  std::optional<int> window;
};

// Of the names that a family has for its kinds of layer, the one that a list in its config gives a layer.
std::string_view type_of_layer(const Config& config, std::string_view key, int layer,
                               std::initializer_list<std::string_view> types);

// Whether "layer_types" gives a layer the family's other `type` of attention, rather than full_attention.
bool has_layer_type(const Config& config, int layer, std::string_view type);

struct AttentionOptions {
  std::optional<Norm> input_norm;  // what bounds x, if x does not come straight from a norm
  std::optional<Value> selection;  // of the keys, for heads with norms; it makes the attention sparse
};

// Causal grouped-query attention with rotary positions, over a paged cache, which is the graph's last.
Value attention(const Scope& scope, Value x, Value rope_angles, const AttentionSpec& spec,
                const AttentionOptions& options = {});

// The same over the keys and values of an earlier layer, for heads with norms.
Value attention_over(CacheId cache, const Scope& scope, Value x, Value rope_angles,
                     const AttentionSpec& spec);

}  // namespace moraine

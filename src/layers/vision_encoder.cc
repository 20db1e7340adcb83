#include "layers/vision_encoder.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "layers/linear.h"
#include "layers/norm.h"
#include "layers/rope.h"

namespace moraine {
namespace {

constexpr int kNumColors = 3;
constexpr NormSpec kLayerNorm{1e-6F, NormSpec::Kind::layer};

int encoder_depth(const Config& config) { return config.size("depth", 27, 1024); }

std::vector<int> listed_deepstack_blocks(const Config& config) {
  return config.get("deepstack_visual_indexes", std::vector{8, 16, 24});
}

op::Gelu encoder_activation(const Config& config) {
  const auto name = config.get<std::string>("hidden_act", "gelu_pytorch_tanh");
  if (name != "gelu_pytorch_tanh" && name != "gelu") {
    config.reject("hidden_act", fmt::format(R"(is "{}", but must be gelu_pytorch_tanh or gelu)", name));
  }
  return {.by_tanh = name != "gelu"};
}

// Half of a head's pairs turn with a patch's row, and half with its column.
op::RopeAngles grid_angles(const EncoderSpec& spec) {
  const int half = spec.width / spec.num_heads / 2;
  op::RopeAngles angles;
  for (const int axis : {1, 2}) {
    for (int i = 0; i < half; i += 2) {
      angles.frequencies.push_back(1 / std::pow(spec.rope_base, static_cast<float>(i) / half));
      angles.axes.push_back(axis);
    }
  }
  return angles;
}

// A convolution whose stride is its size is a linear layer. Every rank has all of it.
Value embed_patches(const Scope& scope, const EncoderSpec& spec) {
  GraphBuilder& graph = scope.graph;
  const Matrix stored =
      scope.weights.filters(scope.name("patch_embed.proj"), spec.width,
                            {kNumColors, spec.temporal_patch_size, spec.patch_size, spec.patch_size}, true);
  const MatrixId filters = graph.add_matrix(scope.recipe({stored}, MatrixRole::encoder)[0]);
  const MatrixId grid = graph.add_matrix(
      scope.weights.filters(scope.name("pos_embed"), spec.num_grid_embeddings, {spec.width}, false));
  const Value patches = graph.apply(op::Linear{filters}, graph.input(ports::kPixelValues, stored.inputs));
  const auto side = static_cast<int>(std::sqrt(spec.num_grid_embeddings));
  return graph.apply(op::AddGridEmbedding{grid, side, mrope_positions(graph)}, patches);
}

Value attention_among_patches(const Scope& scope, Value x, Value angles, const EncoderSpec& spec) {
  const int head_dim = spec.width / spec.num_heads;
  const Split columns = scope.shard.split(spec.num_heads, "encoder heads", head_dim);
  const Range own = scope.shard.own(columns);
  const Value qkv = linear(scope, x, MatrixRole::encoder, {{"qkv", 3 * spec.width, true}},
                           {own, own + spec.width, own + 2 * spec.width});
  const Value heads =
      scope.graph.apply(op::EncoderAttention{static_cast<float>(1 / std::sqrt(head_dim))}, qkv, angles);
  return row_parallel_linear(scope, heads, columns, MatrixRole::encoder, {"proj", spec.width, true});
}

Value gelu_mlp(const Scope& scope, Value x, int intermediate_size, op::Gelu activation, int outputs) {
  const Split channels = scope.shard.split(intermediate_size, "channels in the encoder");
  const Value up = linear(scope, x, MatrixRole::encoder,
                          {{"linear_fc1", intermediate_size, true, scope.shard.own(channels)}});
  return row_parallel_linear(scope, scope.graph.apply(activation, up), channels, MatrixRole::encoder,
                             {"linear_fc2", outputs, true});
}

// From the patches of a token, side by side and normed.
Value merger(const Scope& scope, Value merged, const EncoderSpec& spec) {
  return gelu_mlp(scope, merged, scope.graph.width(merged), {.by_tanh = false}, spec.output_width);
}

Value encoder_on(const Scope& scope, const EncoderSpec& spec) {
  GraphBuilder& graph = scope.graph;
  const op::MergeRows merge{spec.merge_size * spec.merge_size};
  const Value angles = add_angles(graph, grid_angles(spec));
  ResidualStream hidden(embed_patches(scope, spec), kLayerNorm);
  std::vector<Value> results(1);
  for (int i = 0; i < spec.depth; ++i) {
    const Scope block = scope / "blocks" / i;
    hidden += attention_among_patches(block / "attn", hidden.norm(block / "norm1"), angles, spec);
    hidden += gelu_mlp(block / "mlp", hidden.norm(block / "norm2"), spec.intermediate_size, spec.activation,
                       spec.width);

    const auto listed = std::ranges::find(spec.deepstack_blocks, i);
    if (listed == spec.deepstack_blocks.end()) continue;
    const Scope deepstack =
        scope / "deepstack_merger_list" / static_cast<int>(listed - spec.deepstack_blocks.begin());
    const Value merged = graph.apply(merge, hidden.sum(graph));
    results.push_back(merger(deepstack, norm(deepstack / "norm", merged, kLayerNorm), spec));
  }
  for (int i = 0; i < std::ssize(spec.deepstack_blocks); ++i) {
    if (spec.deepstack_blocks[i] >= spec.depth) {
      scope.weights.skip((scope / "deepstack_merger_list" / i).name(""));
    }
  }
  results[0] = merger(scope / "merger", graph.apply(merge, hidden.norm(scope / "merger.norm")), spec);
  return graph.concat(results);
}

}  // namespace

EncoderSpec::EncoderSpec(const Config& config, int text_width, bool has_deepstack)
    : width(config.size("hidden_size", 1152, 1 << 16)),
      num_heads(config.size("num_heads", 16)),
      depth(encoder_depth(config)),
      intermediate_size(config.size("intermediate_size", 4304)),
      output_width(config.size("out_hidden_size", 3584)),
      patch_size(config.size("patch_size", 16, 256)),
      temporal_patch_size(config.size("temporal_patch_size", 2, 16)),
      merge_size(config.size("spatial_merge_size", 2, 16)),
      num_grid_embeddings(config.size("num_position_embeddings", 2304)),
      rope_base(axial_rope_base(config)),
      activation(encoder_activation(config)) {
  if (has_deepstack) deepstack_blocks = listed_deepstack_blocks(config);
  if (std::ranges::any_of(deepstack_blocks, [](int block) { return block < 0; })) {
    config.reject("deepstack_visual_indexes", "has a negative entry");
  }
  if (const int channels = config.size("in_channels", kNumColors); channels != kNumColors) {
    config.reject("in_channels", fmt::format("is {}, but images have {}", channels, kNumColors));
  }
  if (width % (4 * num_heads) != 0) {
    config.reject("num_heads", fmt::format("is {}, but must cut the hidden size of {} into multiples of 4",
                                           num_heads, width));
  }
  if (output_width != text_width) {
    config.reject("out_hidden_size",
                  fmt::format("is {}, but the language model takes {}", output_width, text_width));
  }
}

int num_deepstack_features(const Config& config) {
  const std::vector<int> listed = listed_deepstack_blocks(config);
  const std::set blocks(listed.begin(), listed.end());
  return static_cast<int>(std::distance(blocks.begin(), blocks.lower_bound(encoder_depth(config))));
}

// An encoder with too few heads must not limit the ranks of its language model, so then each rank runs it
// whole.
Value vision_encoder(const Scope& scope, const EncoderSpec& spec) {
  Scope own = scope;
  if (spec.num_heads < scope.shard.layout.tensor) own.shard = {};
  return encoder_on(own, spec);
}

}  // namespace moraine

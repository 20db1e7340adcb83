#include "layers/text_encoder.h"

#include <cmath>

#include "layers/activation.h"
#include "layers/linear.h"
#include "layers/vocabulary.h"

namespace moraine {
namespace {

// Checkpoints that came from TensorFlow keep its names.
Value add_and_norm(const Scope& parent, Value x, Value update, const TextEncoderSpec& spec) {
  const Scope scope = parent / "LayerNorm";
  const auto vector = [&](std::initializer_list<std::string_view> names) {
    return scope.weights.vector(scope.name(scope.stored_as(names)), spec.width);
  };
  const Norm norm{.gain = vector({"weight", "gamma"}),
                  .bias = vector({"bias", "beta"}),
                  .epsilon = static_cast<float>(spec.config.get("layer_norm_eps", 1e-12)),
                  .centered = true};
  return scope.graph.apply(op::AddNorm{norm}, x, update);
}

Value embed_text(const Scope& scope, const TextEncoderSpec& spec) {
  GraphBuilder& graph = scope.graph;
  const auto table = [&](std::string_view name, int rows) {
    return graph.add_matrix(scope.weights.filters(scope.name(name), rows, {spec.width}, /*has_bias=*/false));
  };
  // Older transformers saved these buffers, which only count.
  for (const char* buffer : {"position_ids", "token_type_ids"}) scope.weights.skip(scope.name(buffer));

  const Value words = embedding(scope / "word_embeddings", spec.config.size("vocab_size"), spec.width);
  const InputId type_ids = graph.declare_input({ports::kTokenTypes, 1, DType::i32, /*is_optional=*/true});
  const Value types =
      graph.apply(op::EmbedInput{table("token_type_embeddings", spec.num_token_types), type_ids});
  const Value positions =
      graph.apply(op::EmbedPosition{table("position_embeddings", spec.num_position_rows), spec.padding});
  return add_and_norm(scope, graph.apply(op::Add{}, words, types), positions, spec);
}

Value attend_to_text(const Scope& scope, Value x, const TextEncoderSpec& spec) {
  const int head_dim = spec.width / spec.num_heads;
  const Split columns = scope.shard.split(spec.num_heads, "attention heads", head_dim);
  const Range own = scope.shard.own(columns);
  const Value qkv = linear(
      scope / "self", x, MatrixRole::text_encoder,
      {{"query", spec.width, true, own}, {"key", spec.width, true, own}, {"value", spec.width, true, own}});
  const Value heads =
      scope.graph.apply(op::EncoderAttention{static_cast<float>(1 / std::sqrt(head_dim)), head_dim}, qkv);
  return row_parallel_linear(scope, heads, columns, MatrixRole::text_encoder,
                             {"output.dense", spec.width, true});
}

Value ungated_mlp(const Scope& layer, Value x, const TextEncoderSpec& spec) {
  const int size = spec.config.size("intermediate_size");
  const Split channels = layer.shard.split(size, "channels in an MLP");
  const Value up = linear(layer, x, MatrixRole::text_encoder,
                          {{"intermediate.dense", size, true, layer.shard.own(channels)}});
  const auto name = spec.config.get<std::string>("hidden_act", "gelu");
  const std::optional<Value> activated = activate(layer.graph, up, name);
  if (!activated) spec.config.reject("hidden_act", fmt::format(R"(is "{}", which is not supported)", name));
  return row_parallel_linear(layer, *activated, channels, MatrixRole::text_encoder,
                             {"output.dense", spec.width, true});
}

}  // namespace

TextEncoderSpec::TextEncoderSpec(const Config& config, std::optional<Token> padding)
    : config(config),
      padding(padding),
      width(config.size("hidden_size", std::nullopt, 1 << 16)),
      num_heads(config.size("num_attention_heads")),
      num_position_rows(config.size("max_position_embeddings", 512)),
      num_token_types(config.size("type_vocab_size", 2)) {
  config.require("position_embedding_type", "absolute");
  config.require("is_decoder", false);
  config.require("add_cross_attention", false);
  if (width % num_heads != 0) {
    config.reject("num_attention_heads",
                  fmt::format("is {}, but must divide the hidden size of {}", num_heads, width));
  }
  if (padding && (*padding < 0 || *padding >= num_position_rows - 1)) {
    config.reject("pad_token_id", fmt::format("is {}, which leaves no position for a text", *padding));
  }
}

Value text_encoder(const Scope& body, const TextEncoderSpec& spec) {
  Value hidden = embed_text(body / "embeddings", spec);
  for (int i = 0; i < spec.config.size("num_hidden_layers"); ++i) {
    const Scope layer = body / "encoder.layer" / i;
    hidden = add_and_norm(layer / "attention.output", hidden,
                          attend_to_text(layer / "attention", hidden, spec), spec);
    hidden = add_and_norm(layer / "output", hidden, ungated_mlp(layer, hidden, spec), spec);
  }
  return hidden;
}

}  // namespace moraine

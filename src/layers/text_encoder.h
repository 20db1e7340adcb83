#pragma once

#include <optional>

#include "base/token.h"
#include "checkpoint/config.h"
#include "layers/scope.h"

// BERT's embeddings and layers, in which every token sees the whole text.
namespace moraine {

struct TextEncoderSpec {
  // `padding` is as in op::EmbedPosition.
  explicit TextEncoderSpec(const Config& config, std::optional<Token> padding = std::nullopt);

  int max_positions() const { return num_position_rows - (padding ? *padding + 1 : 0); }

  Config config;
  std::optional<Token> padding;
  int width;
  int num_heads;
  int num_position_rows;
  int num_token_types;
};

// The last hidden states.
Value text_encoder(const Scope& body, const TextEncoderSpec& spec);

}  // namespace moraine

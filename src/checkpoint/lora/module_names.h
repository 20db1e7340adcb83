#pragma once

#include <optional>
#include <string>
#include <string_view>

// An adapter names a layer by its module in transformers, and a checkpoint by its tensor. The two differ with
// the class that was trained, the version of transformers and the publisher.
namespace moraine::lora {

inline constexpr const char* kHeadKey = "lm_head";
inline constexpr const char* kEmbeddingKey = "embed_tokens";

// The same for all names of one layer.
std::string layer_key(std::string_view name);

// Whether it is in an encoder of images or sound.
bool is_in_tower(std::string_view key);

// A projection of one expert, which transformers keeps in a stack of all.
struct StackedLayer {
  enum class Projection { gate, up, down };

  std::string stack_key;
  int expert = 0;
  Projection projection = Projection::gate;
};

std::optional<StackedLayer> place_in_stack(std::string_view key);

}  // namespace moraine::lora

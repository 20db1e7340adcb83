#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "checkpoint/matrix.h"

namespace moraine {

enum class MatrixRole {
  embedding,
  attention_input,  // queries, keys, values
  attention_output,
  latent_expansion,  // from a latent to keys and values; it is taken apart into heads
  latent_head,       // one such part, of a layer that has been through the recipe whole
  mlp_input,         // gate, up
  mlp_output,
  router,
  expert_input,  // gate, up
  expert_output,
  head,
  tied_head,     // is the embedding too, if it comes out in one piece that can be
  draft_input,   // what joins the inputs of a draft head
  gate,          // a few outputs, each of which scales much else
  encoder,       // any layer of a vision encoder
  text_encoder,  // attention and MLP of one such as BERT
  pooler,        // what follows the pooling
};

// Whether quantising leaves such a layer alone. At load, a large gate and a latent head are exceptions.
constexpr bool stays_float(MatrixRole role) {
  return role == MatrixRole::router || role == MatrixRole::latent_expansion ||
         role == MatrixRole::latent_head || role == MatrixRole::gate || role == MatrixRole::encoder ||
         role == MatrixRole::pooler;
}

constexpr bool is_head(MatrixRole role) { return role == MatrixRole::head || role == MatrixRole::tied_head; }

// Decides what a layer runs as. It is given the stored matrices that read one input, and returns matrices
// whose outputs, side by side, stand for theirs. An embedding stays one matrix.
using Recipe = std::function<std::vector<Matrix>(std::vector<Matrix> parts, MatrixRole role)>;

// Joins neighbours of one format into one matrix, and changes no weight.
std::vector<Matrix> as_stored(std::vector<Matrix> parts, MatrixRole role);

// As stored, but with fp32 weights rounded to `element`, which is bf16 or f16.
Recipe narrowed_to(Element element);

// Each quantises float and FP8 layers, in a file of its own and with a line in recipe.cc.
std::vector<Matrix> w8a8_dynamic(std::vector<Matrix> parts, MatrixRole role);
std::vector<Matrix> w4a8(std::vector<Matrix> parts, MatrixRole role);

// `recipe`, but with a float head as w8a8_dynamic() has it. Checkpoints whose other layers take int8 inputs
// leave the head float, and it is then the slowest part of a small model's step.
Recipe with_int8_head(Recipe recipe);

// `recipe`, after which a vision encoder's 16-bit layers, and a text encoder's float ones, multiply in int16:
// see int16_weights.h.
Recipe with_int16_encoder(Recipe recipe);

// `recipe`, after which 16-bit projections take int16 inputs. They keep their element, and the
// device rounds them as it packs them.
Recipe with_int16_inputs(Recipe recipe);

// `recipe`, after which weights that have a Coding take int8 inputs, rounded block by block. Routers keep
// floats.
Recipe with_rounded_blocks(Recipe recipe);

// `recipe`, but latent heads stay as they are, for a device that multiplies them by floats alone.
Recipe with_float_latent_heads(Recipe recipe);

// The recipe of `--quantization name`, or an empty one if there is none by that name.
Recipe find_recipe(std::string_view name);

std::vector<std::string_view> recipe_names();

}  // namespace moraine

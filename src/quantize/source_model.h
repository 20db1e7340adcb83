#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "checkpoint/stored_weights.h"
#include "models/model.h"

namespace moraine {

// The ModelSlim types that are written.
enum class LayerType { floats, w8a8, w8a8_dynamic, w4a8_dynamic };

// A linear layer as the source stores it, with its place in the graph and what is to become of it.
struct SourceLayer {
  Matrix matrix;
  MatrixRole role = MatrixRole::embedding;
  bool is_bare = false;        // its tensor has the matrix's own name, and no scheme can go with that
  bool is_changed = false;     // so that no tensor of the source will do for it, even in floats
  bool is_as_stored = false;   // the graph has it once, whole, and with its rows in their order
  std::optional<Value> input;  // if the graph multiplies it by just that one
  LayerType type = LayerType::floats;
  int group_size = 0;  // the inputs that share a scale of that type; 0 for all

  // What smoothing has multiplied its channels by; empty for ones.
  std::vector<float> input_factors;
  std::vector<float> output_factors;

  bool can_be_quantized() const;
  bool is_expert() const { return role == MatrixRole::expert_input || role == MatrixRole::expert_output; }

  // Whether it is in int4 with the right groups already, so that it can be written without rounding.
  bool keeps_codes() const;
};

using SourceLayers = std::map<std::string, SourceLayer>;  // by name

// A checkpoint that is about to be quantised. Families are known by their graphs alone.
struct SourceModel {
  // Throws an Error if it has problems, or layers with int8 inputs or in AWQ, GPTQ or NVFP4.
  explicit SourceModel(const Checkpoint& checkpoint);

  // The layer that a matrix of the graph is, or is a part of. Null if there is none.
  SourceLayer* layer_of(MatrixId id);

  std::unique_ptr<StoredWeights> weights;
  Model model;                   // no two layers are fused in it
  SourceLayers layers;           // that it multiplies by
  std::set<std::string> stacks;  // the tensors that experts were taken from
};

// The attention block or MLP that a layer is in: its name, up to one part after the first number.
std::string_view block_of(std::string_view layer);

}  // namespace moraine

#pragma once

#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "layers/scope.h"

// A head for multi-token prediction. From the model's hidden state at one position and the token at the next,
// one more decoder layer guesses the token after that.
namespace moraine {

// ModelSlim's map from the hidden states of a rotated model to the basis that its head expects.
inline constexpr const char* kDraftRotation = "rot.weight";

// What the names of a head's tensors start with, where heads are stored as layers after the last. Empty if
// the checkpoint claims none; else the first is the layer that is run.
std::vector<std::string> draft_tensor_prefixes(const Config& config, const Weights& weights);

// The place of that layer. Throws an Error if the checkpoint has none.
Scope draft_layer(const Scope& root, const Config& config);

// What the layer starts from: the step's input rows, joined with the embeddings of its tokens.
Value draft_input(const Scope& root, const Scope& layer, Value embeddings, float norm_epsilon);

}  // namespace moraine

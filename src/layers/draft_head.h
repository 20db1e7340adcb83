#pragma once

#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "layers/norm.h"

// A head for multi-token prediction. From the model's hidden state at one position and the token at the next,
// one more decoder layer guesses the token after that.
namespace moraine {

// ModelSlim's map from the hidden states of a rotated model to the basis that its head expects.
inline constexpr const char* kDraftRotation = "rot.weight";

// What the names of a head's tensors start with, where heads are stored as layers after the last. Empty if
// the checkpoint claims none; else the first is the layer that is run.
std::vector<std::string> draft_tensor_prefixes(const Scope& body, const Config& config);

// The place of that layer. Throws an Error if the checkpoint has none.
Scope draft_layer(const Scope& body, const Config& config);

// The same two for Qwen's head, which has a place of its own.
std::vector<std::string> mtp_tensor_prefixes(const Config& config);
Scope mtp_scope(const Scope& root, const Config& config, std::string_view tensor = "fc.weight");

// Throws an Error unless the config counts a head, and the files have that tensor of it.
void require_head(const Scope& head, std::string_view count_key, int count, std::string_view tensor);

struct DraftInputNames {
  std::string_view embedding_norm = "enorm";
  std::string_view hidden_norm = "hnorm";
  std::string_view projection = "eh_proj";
};

// What the layer starts from: the input hidden states, joined with the embeddings of its tokens.
Value draft_input(const Scope& root, const Scope& head, Value embeddings, const NormSpec& norms,
                  const DraftInputNames& names = {});

struct DraftStreamNames {
  std::string_view embedding_norm;
  std::string_view embedding_projection;
  std::string_view hidden_norm;
  std::string_view hidden_projection;
  bool has_gains_for_each = false;  // stream, in the hidden norm
};

// The same where the hidden states are several residual streams, to each of which the embeddings are added.
Value draft_streams(const Scope& root, const Scope& head, Value embeddings, int num_streams,
                    const NormSpec& norms, const DraftStreamNames& names);

}  // namespace moraine

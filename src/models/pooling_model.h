#pragma once

#include "layers/scope.h"
#include "models/model.h"

namespace moraine {

// Whether the config is of a family such as BERT, which can only embed or classify.
bool is_text_encoder(const Config& config);

// A model whose graph ends in ports::kPooled, and has not been lowered. It takes the graph of `root`.
Model build_pooling_model(const Scope& root, const Config& config, PoolingConfig pooling);

// The width of its embeddings, or the number of its scores; 0 if it only generates.
int pooled_size(const Model& model);

// Of one that pools, such as "embeds in 384 dimensions: mean pooling, then normalize".
std::string describe_pooling(const Model& model);

}  // namespace moraine

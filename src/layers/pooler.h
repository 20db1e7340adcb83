#pragma once

#include <span>

#include "checkpoint/pooling_config.h"
#include "layers/scope.h"

// From the hidden states of a text to its one row of results. Every rank has all of these layers.
namespace moraine {

// The modes side by side. Each pools from the step's output row on: see op::PoolSequence.
Value pool(GraphBuilder& graph, Value hidden, std::span<const PoolingMode> modes);

Value pooler_module(const Scope& root, Value x, const PoolerModule& module);

// labels(tanh(dense(x))), as BERT and RoBERTa classify.
Value tanh_classifier(const Scope& dense, const Scope& labels, Value x, int num_labels);

}  // namespace moraine

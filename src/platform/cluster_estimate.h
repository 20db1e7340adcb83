#pragma once

#include <vector>

#include "platform/layout.h"
#include "platform/model_shape.h"

// How fast each way to spread a model over some nodes would decode, from stated speeds. It leaves attention
// over the context out, which all layouts share evenly.
namespace moraine {

// A node is one rank here.
struct Cluster {
  int num_nodes = 1;
  double memory_bytes = 0;  // that a node's weights may take; 0 for no limit
  double memory_bytes_per_second = 100e9;
  double macs_per_second = 1000e9;
  double link_bytes_per_second = 10e9 / 8;
  double latency_seconds = 0.1e-3;  // one way
};

// Of the whole model's products.
struct ModelWork {
  ModelShape shape;
  double dense_bytes = 0;
  double expert_bytes = 0;
  double dense_macs = 0;       // for a token
  double expert_macs = 0;      // likewise
  double gathered_floats = 0;  // for a token, in all of tensor parallelism's exchanges
};

struct LayoutEstimate {
  Layout layout;
  int num_stages = 1;
  double seconds_per_token = 0;  // of each sequence
  bool fits = true;
};

// For so many sequences at once. Those that fit come first, and of those the fastest.
std::vector<LayoutEstimate> estimate_layouts(const ModelWork& work, const Cluster& cluster,
                                             int num_sequences);

// Of one rank, if it had all layers. A replica's step has `batch` tokens.
double step_seconds(const ModelWork& work, const Cluster& cluster, const Layout& layout, double batch);

}  // namespace moraine

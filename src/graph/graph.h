#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "checkpoint/weights.h"
#include "graph/ops.h"

namespace moraine {

// An activation: an index into Graph::values.
enum class Value : int {};

// Which tokens of a step a value has rows for. Those received are the ones that came to this rank's experts.
enum class Rows { tokens, outputs, received };

struct ValueType {
  enum class Kind { floats, codes, quantized, routes, groups };

  Kind kind = Kind::floats;
  int width = 0;   // of routes and groups: the number of experts
  int copies = 1;  // rows for each token: top_k from routing to combining
  Rows rows = Rows::tokens;

  bool operator==(const ValueType&) const = default;
};

struct Node {
  Op op;
  std::vector<Value> inputs;
  std::vector<Value> outputs;
};

// The paged state of one attention layer: keys and values for each head, or one latent for all of them.
struct CacheSpec {
  struct Scales {
    CacheQuantization keys;
    CacheQuantization values;
  };

  int num_heads = 0;
  int head_dim = 0;
  std::optional<Scales> int8;  // if the checkpoint asks for that, whatever the other layers hold

  // If set, there is one head and no values: a key is a latent of this size, then its rotary part.
  std::optional<int> latent_rank;

  std::optional<Scales> fp16;  // what keeps each channel within that type's narrow range

  int width() const { return num_heads * head_dim; }

  // In a model whose caches are of the type `usual`.
  Element element(Element usual) const { return int8 ? Element::int8 : usual; }
  const Scales* scales(Element usual) const {
    if (int8) return &*int8;
    return usual == Element::f16 && fp16 ? &*fp16 : nullptr;
  }
};

// What one layer of the gated delta rule remembers of a sequence. Each value head has a matrix, and its own
// copy of the last inputs of its convolution, so that heads depend on nothing but themselves.
struct StateSpec {
  int num_heads = 0;
  int key_dim = 0;
  int value_dim = 0;
  int num_taps = 1;

  int channels_per_head() const { return 2 * key_dim + value_dim; }
  int history_floats() const { return (num_taps - 1) * channels_per_head(); }
};

// A model, or one rank's shard of it, as ops in the order they run. It holds no weights, only the means to
// read them.
struct Graph {
  std::vector<Node> nodes;
  std::vector<ValueType> values;
  std::vector<Value> results;
  std::vector<Matrix> matrices;
  std::vector<CacheSpec> caches;

  std::optional<Value> kept_whole;        // a result that is wanted for every token, not just the outputs
  std::map<MatrixId, MatrixId> borrowed;  // matrices that another graph holds, with their ids there
  std::vector<StateSpec> states;

  const ValueType& type(Value value) const { return values[static_cast<int>(value)]; }

  Value add_value(const ValueType& type) {
    values.push_back(type);
    return Value{static_cast<int>(values.size()) - 1};
  }
};

// The matrices that a node multiplies by.
std::vector<MatrixId> matrices_multiplied(const Node& node);

// Without what is borrowed.
int64_t weight_bytes(const Graph& graph);

// For a cache of `element` wherever the checkpoint does not ask for int8.
int64_t cache_bytes_per_token(const Graph& graph, Element element);

// Of one slot, which holds the recurrent states of all layers.
int64_t state_bytes(const Graph& graph);

}  // namespace moraine

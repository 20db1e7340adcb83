#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "graph/cache_spec.h"
#include "graph/ops.h"

namespace moraine {

// The names of the inputs and results that the engine knows.
namespace ports {
inline constexpr const char* kLogits = "logits";
inline constexpr const char* kPooled = "pooled";  // in place of those, in a model that embeds or classifies
inline constexpr const char* kTokenTypes = "token_type_ids";
inline constexpr const char* kHiddenStates = "hidden_states";  // a result, and the input of a draft head
inline constexpr const char* kMropePositions = "mrope_positions";
inline constexpr const char* kLoraIds = "lora_ids";
inline constexpr const char* kPixelValues = "pixel_values";
inline constexpr const char* kImageEmbeds = "image_embeds";  // an encoder's result, and a decoder's input
}  // namespace ports

struct Node {
  Op op;
  std::vector<Value> inputs;
  std::vector<Value> outputs;
};

inline constexpr int kMaxInputs = 8;

// What a step may bring for each token, beside its id and position.
struct InputSpec {
  std::string name;
  int width = 0;
  DType element = DType::f32;  // or i32
  bool is_optional = false;    // a step, or a token, may have no row
};

struct Result {
  std::string name;
  Value value{};
  bool is_for_every_token = false;  // and not just for the step's outputs
};

// A model, or one rank's shard of it, as ops in the order they run. It holds no weights, only the means to
// read them.
struct Graph {
  std::vector<InputSpec> inputs;
  std::vector<Node> nodes;
  std::vector<Result> results;

  std::vector<ValueType> values;
  std::vector<Matrix> matrices;
  std::map<MatrixId, MatrixId> borrowed;  // matrices that another graph holds, with their ids there
  std::vector<CacheSpec> caches;
  std::vector<StateSpec> states;

  const ValueType& type(Value value) const { return values[static_cast<int>(value)]; }

  Value add_value(const ValueType& type) {
    values.push_back(type);
    return Value{static_cast<int>(values.size()) - 1};
  }

  // Their indices. These throw an Error if there is none by that name.
  InputId find_input(std::string_view name) const;
  int find_result(std::string_view name) const;
};

// The bytes of the adapters' matrices in its Lora ops.
int64_t lora_bytes(const Graph& graph);

// The bytes of all its matrices, adapters included, but not of those that it borrows.
int64_t weight_bytes(const Graph& graph);

// The cache groups of its layers, in the order of Retention.
std::vector<Retention> retentions_of(const Graph& graph);

// What the layers of one cache group hold in a block. Paged ones hold `element`, unless the checkpoint asks
// for int8.
int64_t block_bytes(const Graph& graph, Retention group, int block_size, Element element);

// What a sequence grows by: layers with a window count only if all have one.
int64_t cache_bytes_per_token(const Graph& graph, Element element);

}  // namespace moraine

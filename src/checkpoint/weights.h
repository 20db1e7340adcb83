#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/matrix.h"

namespace moraine {

struct MatrixShape {
  int outputs = 0;
  int inputs = 0;
  bool has_bias = false;
};

// A cache holds q = x / scale + offset in its own type, and gives back (q - offset) * scale. An int8 is
// clamped.
struct CacheQuantization {
  Vector scale;
  Vector offset;
};

// A model's weights by name. Asking checks names, shapes and types and reads no weight. What is wrong is
// noted, not thrown, and a stand-in of the right shape is returned, so that one pass finds every problem.
class Weights {
 public:
  virtual ~Weights() = default;

  // Whether there is a tensor of this full name.
  virtual bool contains(const std::string& tensor) const = 0;

  // Whether the files are known to have none. Made-up weights contain nothing, and lack nothing.
  virtual bool lacks(const std::string& tensor) const = 0;
  virtual bool lacks_prefix(const std::string& prefix) const = 0;

  // Whether the files have the tensor in just this shape.
  virtual bool has_shape(const std::string& tensor, const std::vector<int64_t>& shape) const = 0;

  // The layer whose tensors are `prefix`.weight, `prefix`.bias and whatever its scheme adds.
  virtual Matrix matrix(const std::string& prefix, MatrixShape shape) = 0;

  // Entry `index` of a float tensor [count, outputs, inputs], as stacked experts are stored.
  virtual Matrix stacked_matrix(const std::string& tensor, int index, int count, MatrixShape shape) = 0;

  // A float layer whose weight is [outputs, filter...], as convolutions are stored. The filter is flattened.
  virtual Matrix filters(const std::string& prefix, int outputs, const std::vector<int>& filter,
                         bool has_bias) = 0;

  // A float tensor [outputs, inputs] that is no layer's weight.
  virtual Matrix bare_matrix(const std::string& tensor, MatrixShape shape) = 0;

  virtual Vector vector(const std::string& tensor, int size) = 0;

  // A small table of whole numbers, which is read at once so that it can be checked. Empty for a stand-in.
  virtual std::vector<int64_t> integers(const std::string& tensor, const std::vector<int64_t>& shape) = 0;

  // How the `size` outputs of a key or value projection are cached, if the checkpoint asks for int8.
  virtual std::optional<CacheQuantization> cache_quantization(const std::string& prefix, int size) = 0;

  // Marks tensors whose names start with `prefix` as known and rightly unused.
  virtual void skip(const std::string& prefix) = 0;

  // Notes a problem that only the caller can see.
  virtual void report(std::string problem) = 0;

  // Everything noted so far, then every tensor that nobody asked for. One line each.
  virtual std::vector<std::string> problems() const = 0;
};

}  // namespace moraine

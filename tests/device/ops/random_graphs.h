#pragma once

#include <random>
#include <vector>

#include "graph/builder.h"

namespace moraine::testing {

// The name of a test graph's main input.
inline constexpr const char* kInput = "x";

inline Value pick(GraphBuilder& builder, Value x, std::vector<Range> columns) {
  return builder.apply(op::PickColumns{std::move(columns)}, x);
}

inline Value times(GraphBuilder& builder, Value x, Matrix matrix) {
  return builder.apply(op::Linear{builder.add_matrix(std::move(matrix))}, x);
}

class Random {
 public:
  explicit Random(uint32_t seed) : engine_(seed) {}

  int between(int low, int high) { return std::uniform_int_distribution(low, high)(engine_); }
  std::vector<float> floats(size_t count, float deviation = 1, float mean = 0);
  Vector vector(int size, float deviation = 0.3F, float mean = 1);

  // With a bias, and with values over the whole range of an integer element.
  Matrix matrix(int outputs, int inputs, const MatrixFormat& format);

  // Any bytes whose scales are neither tiny nor large.
  std::vector<std::byte> block(const BlockType& type);

  Norm norm(int width, bool has_bias = false, bool centered = false);

  // The op, on the input kInput.
  Value gated_delta(GraphBuilder& builder, const StateSpec& spec, int num_key_heads);

 private:
  std::mt19937 engine_;
};

struct NamedFormat {
  std::string_view name;
  MatrixFormat format;
};

// Every kind of matrix that a device must multiply by.
std::vector<NamedFormat> all_formats();

}  // namespace moraine::testing

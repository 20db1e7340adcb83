#pragma once

#include <span>
#include <string_view>

#include "graph/graph.h"

namespace moraine {

// The inputs of an op that is being added to a graph. A failed check throws an Error that names the op.
class Operands {
 public:
  Operands(const Graph& graph, const char* op, std::span<const Value> inputs)
      : graph(graph), op_(op), inputs_(inputs) {}

  int size() const { return static_cast<int>(inputs_.size()); }
  const ValueType& any(int index) const;
  ValueType of_kind(int index, ValueType::Kind kind) const;
  ValueType floats(int index) const;  // in fp32
  const CacheSpec& rows_cache(CacheId cache) const;

  void expect(std::string_view what, int actual, int expected) const;
  void expect_multiple(std::string_view what, int actual, int divisor) const;
  void expect_at_most(std::string_view what, int actual, int most) const;
  void expect_size(const Vector& vector, int size) const;
  void expect_norm(const Norm& norm, int width) const;
  [[noreturn]] void reject(std::string_view complaint) const;

  const Graph& graph;

 private:
  const char* op_;
  std::span<const Value> inputs_;
};

}  // namespace moraine

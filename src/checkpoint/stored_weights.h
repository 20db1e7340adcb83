#pragma once

#include <memory>
#include <unordered_set>

#include "checkpoint/checkpoint.h"
#include "checkpoint/schemes/fp8_tables.h"
#include "checkpoint/schemes/quantization.h"
#include "checkpoint/tensor_table.h"

namespace moraine {

// The weights that a table of tensors holds, in the schemes that the checkpoint names.
class StoredWeights : public Weights {
 public:
  StoredWeights(const Checkpoint& checkpoint, TensorTable table);
  StoredWeights(const StoredWeights&) = delete;
  StoredWeights& operator=(const StoredWeights&) = delete;

  bool contains(const std::string& tensor) const override { return table_.find(tensor) != nullptr; }
  bool lacks(const std::string& tensor) const override { return table_.is_listed() && !contains(tensor); }
  bool lacks_prefix(const std::string& prefix) const override {
    return table_.is_listed() && table_.names(prefix).empty();
  }
  bool has_shape(const std::string& tensor, const TensorShape& shape) const override {
    return contains(tensor) && table_.find(tensor)->shape == shape;
  }
  Matrix matrix(const std::string& prefix, MatrixShape shape) override;
  Matrix stacked_matrix(const std::string& tensor, int index, int count, MatrixShape shape) override;
  Matrix filters(const std::string& prefix, int outputs, const std::vector<int>& filter,
                 bool has_bias) override;
  Matrix bare_matrix(const std::string& tensor, MatrixShape shape) override;
  Vector vector(const std::string& tensor, int size) override;
  std::vector<int64_t> integers(const std::string& tensor, const TensorShape& shape) override;
  std::optional<CacheQuantization> cache_quantization(const std::string& prefix, int size) override;
  void skip(const std::string& prefix) override { table_.ignore_prefix(prefix); }
  void report(std::string problem) override { table_.report(std::move(problem)); }
  std::vector<std::string> problems() const override { return table_.problems(); }

  const TensorTable& table() const { return table_; }

 private:
  schemes::Layer layer_for(std::string prefix, MatrixShape shape);
  std::vector<float> read_cache_parameter(const std::string& name, int size, float stand_in);

  TensorTable table_;
  std::unique_ptr<schemes::Quantization> quantization_;  // refers to table_
  schemes::Fp8Tables fp8_tables_;
  std::unordered_set<std::string> matrix_names_;  // a model may be built more than once
};

}  // namespace moraine

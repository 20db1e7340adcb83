#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/matrix.h"
#include "checkpoint/schemes/layer_names.h"
#include "checkpoint/tensor_table.h"
#include "checkpoint/weights.h"

namespace moraine::schemes {

// Offsets and zero points are whole numbers, which writers store in either kind of type.
inline constexpr DTypes kNumbers = {DType::f32, DType::bf16, DType::f16, DType::i8, DType::i32, DType::i64};

// For int8 activations whose scale is not to be had. It spans eight deviations of a normalised input.
inline constexpr float kStandInScale = 1.0F / 16;

inline const InputQuantization per_token_input = {InputQuantization::Kind::per_token};

// The tensors that the columns of MatrixRows are read from. A scheme whose files hold a column in another
// form leaves it out here, and fills it in with amend().
struct Columns {
  std::optional<Tensor> values;
  std::optional<Tensor> scales;
  std::optional<Tensor> offsets;
  std::optional<Tensor> sum_bias;
  std::optional<Tensor> bias;
};

// A linear layer in the course of being translated. Its tensors go by what follows the prefix: "weight".
class Layer {
 public:
  Layer(TensorTable& table, std::string prefix, MatrixShape shape)
      : table_(table), prefix_(std::move(prefix)), shape_(shape) {}

  const std::string& prefix() const { return prefix_; }
  int outputs() const { return shape_.outputs; }
  int inputs() const { return shape_.inputs; }
  std::string name(std::string_view tensor) const;

  // False when only the config is known; every tensor is then a stand-in.
  bool has_files() const { return table_.is_listed(); }

  // Whether the files hold nothing that suggests a scheme: a float weight, and at most a bias beside it.
  bool looks_unquantized() const;

  bool is_projection() const { return schemes::is_projection(prefix_); }

  // Whether the files have it in a decoder layer that predicts further tokens.
  bool is_in_draft_head() const;

  const Tensor* find(std::string_view tensor) const { return table_.find(name(tensor)); }
  Tensor take(std::string_view tensor, DTypes dtypes, const TensorShape& shape);
  Tensor take_weight(DTypes dtypes) { return take("weight", dtypes, {outputs(), inputs()}); }
  std::optional<Tensor> take_bias();
  void ignore(std::string_view tensor) { table_.ignore(name(tensor)); }

  // Takes a bias that the files have although the model's layer has none.
  void accept_added_bias() { shape_.has_bias |= find("bias") != nullptr; }

  // Claims a tensor, if it is there, that the scheme's arithmetic takes to be zero.
  void require_zeros(std::string_view tensor);

  // Claims a tensor, if it is there, that states the layer's outputs and inputs.
  void require_shape(std::string_view tensor);

  // The group size that a tensor [outputs, groups] was made with. `stated` is the checkpoint's word on it.
  int group_size(std::string_view scales, int stated) const;

  // Reads a layer's fixed input scale and, if one is named, its offset.
  InputQuantization take_fixed_input(std::string_view scale, std::optional<std::string_view> offset);

  Matrix matrix(std::string_view scheme, MatrixFormat format, Columns columns) const;
  Matrix float_matrix() { return float_matrix(take_weight(kFloats)); }
  Matrix float_matrix(const Tensor& weight);

  void report(std::string problem) { table_.report(std::move(problem)); }

  // Notes one problem for the whole layer, and returns a stand-in.
  Matrix refuse(std::string_view scheme, std::string_view complaint);

 private:
  TensorTable& table_;
  std::string prefix_;
  MatrixShape shape_;
};

// Scales that are stored as plain bytes are powers of two.
Tensor with_exponents(Tensor scales);

// The matrix with `change` applied to all rows that are read.
Matrix amend(Matrix matrix, std::function<void(Range, MatrixRows&)> change);

}  // namespace moraine::schemes

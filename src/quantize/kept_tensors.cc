#include "quantize/kept_tensors.h"

#include <algorithm>

#include "base/error.h"
#include "base/floats.h"
#include "base/vectors.h"
#include "checkpoint/schemes/layer_names.h"

namespace moraine {
namespace {

// What comes before the last dot, and what after it.
std::pair<std::string, std::string> prefix_and_leaf(const std::string& name) {
  const size_t dot = name.rfind('.');
  return {name.substr(0, dot), name.substr(dot + 1)};
}

bool is_narrow(const Tensor& tensor) { return dtype_bytes(tensor.dtype) == 1; }

// FP4 has two in a byte.
int inputs_of(const Tensor& weight) {
  return static_cast<int>(weight.shape.back() * (weight.dtype == DType::fp8 ? 1 : 2));
}

std::vector<std::byte> rows_in_bf16(const Matrix& matrix, Range rows) {
  const std::vector<float> weights = dequantize(matrix.read(rows), matrix.format, matrix.inputs);
  return to_bytes(std::vector<BFloat16>(weights.begin(), weights.end()));
}

// Encoders keep bounds that may be infinite, but no matrix has a use for that.
KeptTensor copy_of(const Tensor& tensor) {
  return {tensor.name, tensor.dtype, tensor.shape, [tensor](Range rows) {
            return tensor.shape.size() < 2 ? tensor.read_unchecked(rows) : tensor.read(rows);
          }};
}

class Keeper {
 public:
  Keeper(SourceModel& source, const std::set<std::string>& written)
      : weights_(*source.weights), table_(weights_.table()), replaced_(written) {
    for (const std::string& stack : source.stacks) replace_all(stack);
    // These are for a cache in FP8, which the result does not have.
    for (const std::string& name : table_.names("")) {
      if (name.ends_with("_proj.k_scale") || name.ends_with("_proj.v_scale")) replaced_.insert(name);
    }
    for (const std::string& name : written) {
      if (const auto [prefix, leaf] = prefix_and_leaf(name); leaf == "weight") replace_weight(prefix);
    }
  }

  std::vector<KeptTensor> keep(const ChangedVectors& changed) && {
    const std::vector<std::string> names = table_.names("");
    for (const std::string& name : names) {
      if (!replaced_.contains(name)) widen_if_quantized(*table_.find(name));
    }
    for (const std::string& name : names) {
      if (replaced_.contains(name)) continue;
      KeptTensor& tensor = kept_.emplace_back(copy_of(*table_.find(name)));
      if (!changed.contains(name)) continue;
      tensor.dtype = DType::f32;
      tensor.read = [values = changed.at(name)](Range rows) {
        return to_bytes(std::vector(values.begin() + rows.begin, values.begin() + rows.end));
      };
    }
    return std::move(kept_);
  }

 private:
  void replace_all(const std::string& start) {
    for (std::string& name : table_.names(start)) replaced_.insert(std::move(name));
  }

  // With its scales, under any of their names, and those for rounding its inputs to FP8 or FP4.
  void replace_weight(const std::string& prefix) {
    replace_all(prefix + ".weight_");
    replaced_.insert(
        {prefix + ".weight", prefix + ".scale", prefix + ".input_scale", prefix + ".input_global_scale"});
  }

  // The model may never have asked for it, so its shape comes from the files. A table in FP8 stays so.
  void widen_if_quantized(const Tensor& tensor) {
    const auto [prefix, leaf] = prefix_and_leaf(tensor.name);
    if (tensor.shape.size() == 3 && weights_.contains(tensor.name + "_scale_inv")) return widen_stack(tensor);
    if (tensor.shape.size() != 2 || schemes::is_table(prefix)) return;
    const int outputs = tensor.all_rows().size();
    if (is_narrow(tensor) && (leaf == "weight" || leaf == "weight_packed")) {
      widen_layer(prefix, {outputs, inputs_of(tensor)});
    } else if (leaf == "weight_packed") {
      const std::vector<int64_t> shape = weights_.integers(prefix + ".weight_shape", {2});
      widen_layer(prefix, {outputs, shape.empty() ? 0 : static_cast<int>(shape[1])});
    }
  }

  void widen_layer(const std::string& prefix, MatrixShape shape) {
    kept_.push_back(
        {prefix + ".weight",
         DType::bf16,
         {shape.outputs, shape.inputs},
         [matrix = weights_.matrix(prefix, shape)](Range rows) { return rows_in_bf16(matrix, rows); }});
    replace_weight(prefix);
  }

  void widen_stack(const Tensor& stack) {
    const int count = stack.all_rows().size();
    const MatrixShape shape{static_cast<int>(stack.shape[1]), inputs_of(stack)};
    std::vector<Matrix> experts;
    experts.reserve(count);
    for (int e = 0; e < count; ++e) experts.push_back(weights_.stacked_matrix(stack.name, e, count, shape));
    kept_.push_back({stack.name,
                     DType::bf16,
                     {count, shape.outputs, shape.inputs},
                     [all = concatenate(std::move(experts)), shape](Range rows) {
                       return rows_in_bf16(all, rows * shape.outputs);
                     }});
    replaced_.insert({stack.name, stack.name + "_scale_inv"});
  }

  StoredWeights& weights_;
  const TensorTable& table_;
  std::set<std::string> replaced_;
  std::vector<KeptTensor> kept_;
};

}  // namespace

std::vector<KeptTensor> kept_tensors(SourceModel& source, const std::set<std::string>& written,
                                     const ChangedVectors& changed) {
  std::vector<KeptTensor> kept = Keeper(source, written).keep(changed);
  if (const std::vector<std::string> problems = source.weights->problems(); !problems.empty()) {
    throw Error("cannot keep what is not quantised: {}", problems[0]);
  }
  return kept;
}

}  // namespace moraine

#pragma once

#include <vector>

#include "device/ascend/simulator/operators/tensor.h"

// What libnnopbase makes. Callers see only pointers to these.
namespace moraine::simulator {

constexpr int kNullParameter = 161001;     // ACLNN_ERR_PARAM_NULLPTR
constexpr int kInvalidParameter = 161002;  // ACLNN_ERR_PARAM_INVALID

struct AclTensor {
  Tensor view;
  aclFormat format;
  int64_t storage_elements;
};

struct AclTensorList {
  std::vector<const AclTensor*> tensors;
};

struct AclScalar {
  aclDataType type;
  double value;
};

struct AclIntArray {
  Ints values;
};

using TensorArg = const AclTensor*;
using ListArg = const AclTensorList*;
using ScalarArg = const AclScalar*;
using IntsArg = const AclIntArray*;

}  // namespace moraine::simulator

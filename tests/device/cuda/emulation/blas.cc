#include <cublasLt.h>

#include <cstring>
#include <numeric>
#include <vector>

#include "device/cuda/emulation/intrinsics.h"

// cublasLtMatmul() on matrices by columns, with the rules that its manual gives.
using namespace moraine;
using namespace moraine::emulation;

struct cublasLtContext {};

struct cublasLtMatmulDescOpaque_t {
  cublasComputeType_t compute;
  cudaDataType scale;
  int32_t transposes_a = CUBLAS_OP_N;
};

struct cublasLtMatrixLayoutOpaque_t {
  cudaDataType type;
  int64_t rows;
  int64_t columns;
  int64_t stride;

  bool operator==(const cublasLtMatrixLayoutOpaque_t&) const = default;

  size_t bytes() const {
    const int size = type == CUDA_R_32F || type == CUDA_R_32I ? 4 : 2;
    return ((columns - 1) * stride + rows) * (type == CUDA_R_8I ? 1 : size);
  }
};

struct cublasLtMatmulPreferenceOpaque_t {
  uint64_t workspace_bytes = 0;
};

namespace {

using Layout = cublasLtMatrixLayoutOpaque_t;

template <typename Object>
cublasStatus_t create(Object** made, const Object& object) {
  *made = new Object(object);
  return CUBLAS_STATUS_SUCCESS;
}

template <typename Object>
cublasStatus_t destroy(Object* object) {
  delete object;
  return CUBLAS_STATUS_SUCCESS;
}

template <typename T>
cublasStatus_t set_attribute(T& attribute, const void* value, size_t bytes) {
  require(bytes == sizeof attribute, "an attribute has its documented size");
  std::memcpy(&attribute, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

void check_shapes(const cublasLtMatmulDescOpaque_t& operation, const Layout& a, const Layout& b,
                  const Layout& c, const Layout& d) {
  require(operation.transposes_a == CUBLAS_OP_T, "A is transposed and B is not, as int8 needs");
  require(a.rows == b.rows && d.rows == a.columns && d.columns == b.columns && c == d, "the shapes agree");
  require(a.type == b.type, "A and B have one type");
  if (a.type != CUDA_R_8I) {
    return require(
        operation.compute == CUBLAS_COMPUTE_32F && operation.scale == CUDA_R_32F && d.type == CUDA_R_32F,
        "floats are summed and scaled in fp32");
  }
  require(operation.compute == CUBLAS_COMPUTE_32I && operation.scale == CUDA_R_32I && d.type == CUDA_R_32I,
          "int8 is summed and scaled in int32");
  require(a.stride % 4 == 0 && b.stride % 4 == 0 && d.stride % 4 == 0,
          "int8 has strides that are multiples of 4");
  require(d.rows % 4 == 0 && a.rows % 4 == 0, "int8 has an m and a k that are multiples of 4");
}

using emulation::widened;
float widened(float x) { return x; }

template <typename Element>
auto columns_of(const void* data, const Layout& layout) {
  std::vector<decltype(widened(Element()))> values(layout.rows * layout.columns);
  for (int64_t column = 0; column < layout.columns; ++column) {
    const Element* from = static_cast<const Element*>(data) + column * layout.stride;
    std::transform(from, from + layout.rows, &values[column * layout.rows],
                   [](Element x) { return widened(x); });
  }
  return values;
}

template <typename Sum>
__attribute__((no_sanitize("address", "alignment"))) Sum dot(const Sum* a, const Sum* b, int64_t size) {
  Sum sums[4] = {};
  for (int64_t i = 0; i < size; ++i) sums[i % 4] += a[i] * b[i];
  return sums[0] + sums[1] + sums[2] + sums[3];
}

template <typename Element>
void multiply(const void* a, const Layout& a_layout, const void* b, const Layout& b_layout, void* d,
              int64_t stride) {
  const auto left = columns_of<Element>(a, a_layout);
  const auto right = columns_of<Element>(b, b_layout);
  const int64_t depth = a_layout.rows;
  for (int64_t n = 0; n < b_layout.columns; ++n) {
    auto* column = static_cast<decltype(widened(Element()))*>(d) + n * stride;
    for (int64_t m = 0; m < a_layout.columns; ++m) {
      column[m] = dot(&left[m * depth], &right[n * depth], depth);
    }
  }
}

}  // namespace

const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return "not supported"; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return create(handle, {}); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy(handle); }
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) { return destroy(operation); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return destroy(layout); }
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return create(preference, {});
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy(preference);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t compute,
                                        cudaDataType scale) {
  return create(operation, {compute, scale});
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t /*attribute*/, const void* value,
                                              size_t bytes) {
  return set_attribute(operation->transposes_a, value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t /*attribute*/,
                                                    const void* value, size_t bytes) {
  return set_attribute(preference->workspace_bytes, value, bytes);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t stride) {
  require(rows > 0 && columns > 0 && stride >= static_cast<int64_t>(rows), "a stride spans a column");
  return create(layout, {type, static_cast<int64_t>(rows), static_cast<int64_t>(columns), stride});
}

// An algorithm is good for one shape, and wants all the workspace that it was offered.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int /*num_wanted*/,
                                              cublasLtMatmulHeuristicResult_t* results, int* num_found) {
  require(!is_capturing(), "cuBLASLt chooses outside a capture");
  check_shapes(*operation, *a, *b, *c, *d);
  if (!machine.blas_has_kernels) return CUBLAS_STATUS_NOT_SUPPORTED;
  *results = {{{preference->workspace_bytes, a->bytes(), b->bytes(), d->bytes()}},
              preference->workspace_bytes,
              CUBLAS_STATUS_SUCCESS};
  *num_found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
  check_shapes(*operation, *a_layout, *b_layout, *c_layout, *d_layout);
  const uint64_t* chosen = algorithm->data;
  require(chosen[0] <= workspace_bytes && chosen[1] == a_layout->bytes() && chosen[2] == b_layout->bytes() &&
              chosen[3] == d_layout->bytes(),
          "an algorithm gets what it was chosen for");
  const bool is_one = operation->scale == CUDA_R_32I ? *static_cast<const int32_t*>(alpha) == 1
                                                     : *static_cast<const float*>(alpha) == 1;
  require(is_one && *static_cast<const int32_t*>(beta) == 0,
          "alpha is 1 and beta is 0, in the type of the scale");
  for (const auto& [data, bytes] : {std::pair(a, a_layout->bytes()),
                                    {b, b_layout->bytes()},
                                    {c, c_layout->bytes()},
                                    {d, d_layout->bytes()},
                                    {workspace, workspace_bytes}}) {
    require_on_gpu(data, bytes);
    require(reinterpret_cast<uintptr_t>(data) % 256 == 0,
            "pointers have the alignment that the heuristic assumes");
  }
  ++counts.blas_products;
  enqueue(stream, [=, left = *a_layout, right = *b_layout, stride = d_layout->stride] {
    std::memset(workspace, 0xff, std::min<size_t>(workspace_bytes, 4096));
    if (left.type == CUDA_R_8I) multiply<int8_t>(a, left, b, right, d, stride);
    if (left.type == CUDA_R_16F) multiply<Float16>(a, left, b, right, d, stride);
    if (left.type == CUDA_R_16BF) multiply<BFloat16>(a, left, b, right, d, stride);
    if (left.type == CUDA_R_32F) multiply<float>(a, left, b, right, d, stride);
    return true;
  });
  return CUBLAS_STATUS_SUCCESS;
}

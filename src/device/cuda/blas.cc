#include "device/cuda/blas.h"

#include <cublasLt.h>

#include <map>
#include <optional>
#include <tuple>

#include "base/error.h"
#include "device/cuda/library.h"
#include "device/cuda/weights.h"

// cuBLASLt counts by columns. To it our weights are a matrix of inputs x outputs, the operand is inputs x
// rows, and y is outputs x rows: the transposed first times the second, which is the one form that int8 may
// have.
namespace moraine::cuda {
namespace {

struct BlasFunctions {
  std::string library = fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR);
  decltype(&cublasLtCreate) create = MORAINE_FUNCTION(library, cublasLtCreate);
  decltype(&cublasLtDestroy) destroy = MORAINE_FUNCTION(library, cublasLtDestroy);
  decltype(&cublasLtGetStatusString) describe = MORAINE_FUNCTION(library, cublasLtGetStatusString);
  decltype(&cublasLtMatmulDescCreate) new_operation = MORAINE_FUNCTION(library, cublasLtMatmulDescCreate);
  decltype(&cublasLtMatmulDescDestroy) free_operation = MORAINE_FUNCTION(library, cublasLtMatmulDescDestroy);
  decltype(&cublasLtMatmulDescSetAttribute) set = MORAINE_FUNCTION(library, cublasLtMatmulDescSetAttribute);
  decltype(&cublasLtMatrixLayoutCreate) new_layout = MORAINE_FUNCTION(library, cublasLtMatrixLayoutCreate);
  decltype(&cublasLtMatrixLayoutDestroy) free_layout = MORAINE_FUNCTION(library, cublasLtMatrixLayoutDestroy);
  decltype(&cublasLtMatmulPreferenceCreate) new_preference =
      MORAINE_FUNCTION(library, cublasLtMatmulPreferenceCreate);
  decltype(&cublasLtMatmulPreferenceDestroy) free_preference =
      MORAINE_FUNCTION(library, cublasLtMatmulPreferenceDestroy);
  decltype(&cublasLtMatmulPreferenceSetAttribute) prefer =
      MORAINE_FUNCTION(library, cublasLtMatmulPreferenceSetAttribute);
  decltype(&cublasLtMatmulAlgoGetHeuristic) choose =
      MORAINE_FUNCTION(library, cublasLtMatmulAlgoGetHeuristic);
  decltype(&cublasLtMatmul) multiply = MORAINE_FUNCTION(library, cublasLtMatmul);

  void check(cublasStatus_t status) const {
    if (status != CUBLAS_STATUS_SUCCESS) throw Error("cuBLASLt failed: {}", describe(status));
  }

  template <typename Object, typename... Parameters>
  std::shared_ptr<Object> make(cublasStatus_t (*create_it)(Object**, Parameters...),
                               cublasStatus_t (*destroy_it)(Object*),
                               std::type_identity_t<Parameters>... arguments) const {
    Object* object = nullptr;
    check(create_it(&object, arguments...));
    return {object, destroy_it};
  }
};

template <typename Handle>
using BlasObject = std::shared_ptr<std::remove_pointer_t<Handle>>;

struct Matmul {
  BlasObject<cublasLtMatmulDesc_t> operation;
  BlasObject<cublasLtMatrixLayout_t> weights;
  BlasObject<cublasLtMatrixLayout_t> operand;
  BlasObject<cublasLtMatrixLayout_t> sums;
  std::optional<cublasLtMatmulAlgo_t> algorithm;
};

cudaDataType blas_type(Type type) {
  if (type == Type::int8) return CUDA_R_8I;
  if (type == Type::bf16) return CUDA_R_16BF;
  return type == Type::f16 ? CUDA_R_16F : CUDA_R_32F;
}

}  // namespace

struct Blas::State {
  // The heuristic counts on pointers that are aligned to 256 bytes, as all of ours are.
  Matmul prepare(const Product& product, int num_rows) const {
    const bool is_integer = product.x.type == Type::int8;
    const cudaDataType input = blas_type(product.x.type);
    const cudaDataType sum = is_integer ? CUDA_R_32I : CUDA_R_32F;
    const auto layout = [this](cudaDataType type, int height, int width, int64_t stride) {
      return lt.make(lt.new_layout, lt.free_layout, type, height, width, stride);
    };
    Matmul matmul{lt.make(lt.new_operation, lt.free_operation,
                          is_integer ? CUBLAS_COMPUTE_32I : CUBLAS_COMPUTE_32F, sum),
                  layout(input, product.inputs, product.outputs, product.inputs),
                  layout(input, product.inputs, num_rows, product.x.row_bytes * 8 / bits_of(product.x.type)),
                  layout(sum, product.outputs, num_rows, product.outputs)};
    const int32_t transposed = CUBLAS_OP_T;
    lt.check(lt.set(matmul.operation.get(), CUBLASLT_MATMUL_DESC_TRANSA, &transposed, sizeof transposed));

    const auto preference = lt.make(lt.new_preference, lt.free_preference);
    const uint64_t room = queue.workspace_bytes;
    lt.check(lt.prefer(preference.get(), CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &room, sizeof room));
    cublasLtMatmulHeuristicResult_t best{};
    int num_found = 0;
    const cublasStatus_t status =
        lt.choose(handle.get(), matmul.operation.get(), matmul.weights.get(), matmul.operand.get(),
                  matmul.sums.get(), matmul.sums.get(), preference.get(), 1, &best, &num_found);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return matmul;
    lt.check(status);
    if (num_found > 0 && best.state == CUBLAS_STATUS_SUCCESS) matmul.algorithm = best.algo;
    return matmul;
  }

  Queue queue;
  BlasFunctions lt;
  BlasObject<cublasLtHandle_t> handle = lt.make(lt.create, lt.destroy);
  std::map<std::tuple<Type, int, int, int>, Matmul> by_shape;
};

Blas::Blas(const Queue& queue) : state_(new State{queue}) {}

Blas::~Blas() = default;

bool Blas::multiply(const MatrixView& matrix, const Product& product, int num_rows) {
  // int8 needs rows of y that are a multiple of 4, and the others need it to reach tensor cores.
  if (matrix.type != product.x.type || (matrix.type != Type::f32 && product.outputs % 4 != 0)) return false;
  const std::tuple shape(matrix.type, product.outputs, product.inputs, num_rows);
  auto found = state_->by_shape.find(shape);
  if (found == state_->by_shape.end()) {
    found = state_->by_shape.emplace(shape, state_->prepare(product, num_rows)).first;
  }
  const Matmul& matmul = found->second;
  if (!matmul.algorithm) return false;

  // Both have the type of the sums; zero has the same bits in either.
  const int32_t integer_one = 1;
  const float one = 1;
  const int32_t zero = 0;
  const void* alpha = matrix.type == Type::int8 ? static_cast<const void*>(&integer_one) : &one;
  const Queue& queue = state_->queue;
  state_->lt.check(state_->lt.multiply(
      state_->handle.get(), matmul.operation.get(), alpha, matrix.values, matmul.weights.get(),
      product.x.data, matmul.operand.get(), &zero, product.y, matmul.sums.get(), product.y, matmul.sums.get(),
      &*matmul.algorithm, queue.workspace, queue.workspace_bytes, queue.stream));
  return true;
}

}  // namespace moraine::cuda

#include "device/cpu/weight_store.h"

#include "base/error.h"
#include "base/progress.h"
#include "checkpoint/read_size.h"

namespace moraine::cpu {
namespace {

// A thread takes this many at a time, so that two seldom wait for the same huge page to be cleared.
constexpr int kReadsPerTask = 64;

struct PackingTask {
  const Matrix* matrix;
  PackedMatrix* packed;
  Range outputs;
};

int outputs_per_read(const Matrix& matrix) {
  return round_up(ceil_div(kWeightsPerRead, matrix.inputs), kPanelWidth);
}

}  // namespace

WeightStore::WeightStore(const Graph& graph, const Kernels& kernels, ThreadPool& pool,
                         const WeightStore* lender)
    : matrices_(graph.matrices.size()) {
  std::vector<MatrixId> own;
  int64_t bytes = 0;
  for (MatrixId id = 0; id < std::ssize(graph.matrices); ++id) {
    if (lender != nullptr && graph.borrowed.contains(id)) {
      matrices_[id] = &lender->matrix(graph.borrowed.at(id));
    } else {
      own.push_back(id);
      bytes += PackedMatrix::bytes_for({graph.matrices[id], kernels.word_format});
    }
  }
  std::byte* memory = pages_.emplace(bytes, "the weights").data();

  std::vector<PackingTask> tasks;
  for (const MatrixId id : own) {
    const Matrix& matrix = graph.matrices[id];
    PackedMatrix& packed = own_matrices_.emplace_back(PanelLayout(matrix, kernels.word_format), memory);
    matrices_[id] = &packed;
    memory += PackedMatrix::bytes_for(packed.layout());
    const int outputs_per_task = kReadsPerTask * outputs_per_read(matrix);
    for (int first = 0; first < matrix.outputs; first += outputs_per_task) {
      tasks.push_back({&matrix, &packed, {first, std::min(first + outputs_per_task, matrix.outputs)}});
    }
  }

  Progress progress("loading weights", weight_bytes(graph), Progress::Unit::bytes);
  pool.for_each(static_cast<int>(tasks.size()), [&](int index, int /*thread*/) {
    const auto [matrix, packed, outputs] = tasks[index];
    for (int first = outputs.begin; first < outputs.end; first += outputs_per_read(*matrix)) {
      const Range piece{first, std::min(first + outputs_per_read(*matrix), outputs.end)};
      const MatrixRows rows = matrix->read(piece);
      try {
        packed->pack(rows, piece);
      } catch (const Error& error) {
        throw Error("{}: {}", matrix->name, error.what());
      }
    }
    progress.advance(matrix_bytes(*matrix) / matrix->outputs * outputs.size());
  });
}

NormWeights WeightStore::norm(const Norm& norm) {
  return {vector(norm.gain), norm.bias ? vector(*norm.bias) : nullptr, norm.epsilon, norm.centered};
}

const float* WeightStore::vector(const Vector& vector) {
  std::vector<float>& values = vectors_[&vector];
  if (values.empty()) values = vector.read();
  return values.data();
}

}  // namespace moraine::cpu

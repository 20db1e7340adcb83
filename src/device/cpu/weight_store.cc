#include "device/cpu/weight_store.h"

#include "base/progress.h"

namespace moraine::cpu {
namespace {

// A thread takes this many at a time, so that two seldom wait for the same huge page to be cleared.
constexpr int kReadsPerTask = 64;

struct PackingTask {
  const Matrix* matrix;
  PackedMatrix* packed;
  Range outputs;
};

}  // namespace

WeightStore::WeightStore(const Graph& graph, const Kernels& kernels, ThreadPool& pool,
                         const WeightMapping& mapping, const WeightStore* lender)
    : graph_(graph), matrices_(graph.matrices.size()) {
  std::vector<MatrixId> own;
  for (MatrixId id = 0; id < std::ssize(graph.matrices); ++id) {
    if (lender != nullptr && graph.borrowed.contains(id)) {
      matrices_[id] = &lender->matrix(graph.borrowed.at(id));
    } else {
      own.push_back(id);
    }
  }
  if (mapping.files != nullptr) {
    mapped_.emplace(graph, own, kernels.word_format, pool, mapping).list_matrices(matrices_);
  } else {
    read_into_memory(own, kernels.word_format, pool);
  }
}

void WeightStore::read_into_memory(std::span<const MatrixId> own, WordFormat word_format, ThreadPool& pool) {
  int64_t bytes = 0;
  for (const MatrixId id : own) bytes += PackedMatrix::bytes_for({graph_.matrices[id], word_format});
  std::byte* memory = pages_.emplace(bytes, "the weights").data();

  std::vector<PackingTask> tasks;
  for (const MatrixId id : own) {
    const Matrix& matrix = graph_.matrices[id];
    PackedMatrix& packed = own_matrices_.emplace_back(PanelLayout(matrix, word_format), memory);
    matrices_[id] = &packed;
    memory += PackedMatrix::bytes_for(packed.layout());
    const int outputs_per_task = kReadsPerTask * outputs_per_read(matrix);
    for (int first = 0; first < matrix.outputs; first += outputs_per_task) {
      tasks.push_back({&matrix, &packed, {first, std::min(first + outputs_per_task, matrix.outputs)}});
    }
  }

  Progress progress("loading weights", weight_bytes(graph_), Progress::Unit::bytes);
  pool.for_each(static_cast<int>(tasks.size()), [&](int index, int /*thread*/) {
    const auto [matrix, packed, outputs] = tasks[index];
    for (int first = outputs.begin; first < outputs.end; first += outputs_per_read(*matrix)) {
      packed->read_from(*matrix, {first, std::min(first + outputs_per_read(*matrix), outputs.end)}, first);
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

#include "device/cpu/weight_store.h"

#include "base/progress.h"

namespace moraine::cpu {
namespace {

// Rows are read in pieces that stay in the L2 cache on their way from the file to their panels.
constexpr int kWeightsPerRead = 64 * 1024;

// A thread takes this many at a time, so that two seldom wait for the same huge page to be cleared.
constexpr int kReadsPerTask = 64;

struct PackingTask {
  MatrixId matrix;
  Range outputs;
};

int outputs_per_read(const Matrix& matrix) {
  return round_up(ceil_div(kWeightsPerRead, matrix.inputs), kPanelWidth);
}

}  // namespace

WeightStore::WeightStore(const Graph& graph, const Kernels& kernels, ThreadPool& pool) {
  int64_t bytes = 0;
  for (const Matrix& matrix : graph.matrices) bytes += PackedMatrix::bytes_for({matrix, kernels.word_format});
  std::byte* memory = pages_.emplace(bytes, "the weights").data();

  std::vector<PackingTask> tasks;
  for (const Matrix& matrix : graph.matrices) {
    const int outputs_per_task = kReadsPerTask * outputs_per_read(matrix);
    for (int first = 0; first < matrix.outputs; first += outputs_per_task) {
      tasks.push_back({static_cast<MatrixId>(matrices_.size()),
                       {first, std::min(first + outputs_per_task, matrix.outputs)}});
    }
    memory += PackedMatrix::bytes_for(
        matrices_.emplace_back(PanelLayout(matrix, kernels.word_format), memory).layout());
  }

  Progress progress("loading weights", weight_bytes(graph), Progress::Unit::bytes);
  pool.for_each(static_cast<int>(tasks.size()), [&](int index, int /*thread*/) {
    const auto [id, outputs] = tasks[index];
    const Matrix& matrix = graph.matrices[id];
    for (int first = outputs.begin; first < outputs.end; first += outputs_per_read(matrix)) {
      const Range piece{first, std::min(first + outputs_per_read(matrix), outputs.end)};
      matrices_[id].pack(matrix.read(piece), piece);
    }
    progress.advance(matrix_bytes(matrix) / matrix.outputs * outputs.size());
  });
}

NormWeights WeightStore::norm(const Norm& norm) {
  return {vector(norm.gain), norm.bias ? vector(*norm.bias) : nullptr, norm.epsilon};
}

const float* WeightStore::vector(const Vector& vector) {
  std::vector<float>& values = vectors_[&vector];
  if (values.empty()) values = vector.read();
  return values.data();
}

}  // namespace moraine::cpu

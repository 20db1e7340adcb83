#include "device/cpu/weight_store.h"

#include <set>

#include "base/progress.h"

namespace moraine::cpu {
namespace {

// A thread takes this many at a time, so that two seldom wait for the same huge page to be cleared.
constexpr int kReadsPerTask = 64;

struct Slice {
  MatrixId id;
  Range outputs;
  PanelLayout layout;
};

struct PackingTask {
  const Matrix* matrix;
  PackedMatrix* packed;
  int first_output;  // of the slice
  Range outputs;
};

// By node. A task takes a head's matrix whole.
std::vector<std::vector<Slice>> cut_into_slices(const Graph& graph, std::span<const MatrixId> ids,
                                                WordFormat word_format, int num_nodes) {
  std::set<MatrixId> of_heads;
  for (const Node& node : graph.nodes) {
    if (!std::holds_alternative<op::HeadLinear>(node.op)) continue;
    for (const MatrixId id : matrices_multiplied(node.op)) of_heads.insert(id);
  }
  std::vector<std::vector<Slice>> slices(num_nodes);
  for (const MatrixId id : ids) {
    const Matrix& matrix = graph.matrices[id];
    const int size = round_up(ceil_div(matrix.outputs, of_heads.contains(id) ? 1 : num_nodes),
                              Product::kPanelsPerSet * kPanelWidth);
    for (int node = 0; node * size < matrix.outputs; ++node) {
      const Range outputs = overlap(Range{node, node + 1} * size, {0, matrix.outputs});
      PanelLayout layout(matrix, word_format);
      layout.num_panels = ceil_div(outputs.size(), kPanelWidth);
      slices[node].push_back({id, outputs, layout});
    }
  }
  return slices;
}

}  // namespace

WeightStore::WeightStore(const Graph& graph, const Kernels& kernels, ThreadPool& pool,
                         const WeightMapping& mapping, const WeightStore* lender, int rank)
    : graph_(graph),
      lora_(graph, kernels.word_format, pool),
      slices_(pool.num_nodes(), std::vector<const PackedMatrix*>(graph.matrices.size())) {
  if (MovableLayers layers = movable_layers(graph); !layers.empty()) {
    slots_.emplace(graph, std::move(layers), kernels.word_format, rank);
  }
  std::vector<MatrixId> own;
  for (MatrixId id = 0; id < std::ssize(graph.matrices); ++id) {
    if (const PackedMatrix* movable = slots_ ? slots_->find(id) : nullptr) {
      slices_[0][id] = movable;
      continue;
    }
    if (lender == nullptr || !graph.borrowed.contains(id)) {
      own.push_back(id);
      continue;
    }
    for (int node = 0; node < pool.num_nodes(); ++node) {
      slices_[node][id] = lender->slices_[node][graph.borrowed.at(id)];
    }
  }
  if (mapping.files != nullptr) {
    mapped_.emplace(graph, own, kernels.word_format, pool, mapping).list_matrices(slices_[0]);
  } else {
    read_into_memory(own, kernels.word_format, pool);
  }
}

// Pages go to the node that first touches them, so each packs its own slices.
void WeightStore::read_into_memory(std::span<const MatrixId> own, WordFormat word_format, ThreadPool& pool) {
  std::vector<std::vector<PackingTask>> tasks(pool.num_nodes());
  std::vector<int> num_tasks;
  for (int node = 0; const auto& slices : cut_into_slices(graph_, own, word_format, pool.num_nodes())) {
    int64_t bytes = 0;
    for (const Slice& slice : slices) bytes += PackedMatrix::bytes_for(slice.layout);
    std::byte* memory = pages_.emplace_back(bytes, "the weights").data();
    for (const auto& [id, outputs, layout] : slices) {
      const Matrix& matrix = graph_.matrices[id];
      PackedMatrix& packed = own_matrices_.emplace_back(layout, memory);
      slices_[node][id] = &packed;
      memory += PackedMatrix::bytes_for(layout);
      const int outputs_per_task = kReadsPerTask * outputs_per_read(matrix);
      for (int first = outputs.begin; first < outputs.end; first += outputs_per_task) {
        tasks[node].push_back(
            {&matrix, &packed, outputs.begin, overlap(Range{0, outputs_per_task} + first, outputs)});
      }
    }
    num_tasks.push_back(static_cast<int>(tasks[node++].size()));
  }

  int64_t num_bytes = 0;
  for (const MatrixId id : own) num_bytes += matrix_bytes(graph_.matrices[id]);
  Progress progress("loading weights", num_bytes, Progress::Unit::bytes);
  pool.for_each_by_node(num_tasks, [&](int node, int index) {
    const auto [matrix, packed, first_output, outputs] = tasks[node][index];
    for (int first = outputs.begin; first < outputs.end; first += outputs_per_read(*matrix)) {
      packed->read_from(*matrix, overlap(Range{0, outputs_per_read(*matrix)} + first, outputs),
                        first - first_output);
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

#include "device/cuda/arena.h"

namespace moraine::cuda {
namespace {

ArenaLayout share_slots(const Graph& graph, const Tasks& tasks) {
  std::vector<ArenaLayout::Stage> stages;
  stages.reserve(tasks.list.size());
  for (const Task& task : tasks.list) stages.push_back({task.inputs, task.outputs});
  std::vector<ArenaLayout::Size> sizes;
  sizes.reserve(tasks.values.size());
  for (const ValueLayout& value : tasks.values) {
    sizes.push_back({value.type.rows, value.row_bytes * value.type.copies});
  }
  return {stages, sizes, graph.results};
}

}  // namespace

Arena::Arena(const Graph& graph, const Tasks& tasks, const Extent& most)
    : layout_(share_slots(graph, tasks)) {
  slots_.reserve(layout_.slots.size());
  for (const auto [rows, bytes_each] : layout_.slots) {
    slots_.push_back(Memory::on_gpu(most.count(rows) * bytes_each, "the activations"));
  }
}

int64_t Arena::bytes_for(const Graph& graph, const Tasks& tasks, const Extent& most) {
  int64_t bytes = 0;
  for (const auto [rows, bytes_each] : share_slots(graph, tasks).slots) {
    bytes += most.count(rows) * bytes_each;
  }
  return bytes;
}

}  // namespace moraine::cuda

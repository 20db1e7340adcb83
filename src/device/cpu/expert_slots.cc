#include "device/cpu/expert_slots.h"

#include <algorithm>
#include <utility>

#include "base/thread_pool.h"

namespace moraine::cpu {

ExpertSlots::ExpertSlots(const Graph& graph, MovableLayers layers, WordFormat word_format, int rank)
    : graph_(graph),
      ids_(std::move(layers)),
      word_format_(word_format),
      rank_(rank),
      matrices_(graph.matrices.size()) {
  int64_t num_slots = 0;
  int64_t num_spare = 0;
  for (const auto& [layer, experts] : ids_) {
    layers_[layer];
    const auto num_held = std::ranges::count_if(
        experts, [&](const std::vector<MatrixId>& ids) { return !graph.borrowed.contains(ids[0]); });
    num_slots += num_held;
    num_spare = std::max(num_spare, num_held);
    for (const std::vector<MatrixId>& ids : experts) {
      int64_t bytes = 0;
      for (const MatrixId id : ids) {
        const PanelLayout layout(graph.matrices[id], word_format);
        matrices_[id].emplace(layout, nullptr);
        bytes += PackedMatrix::bytes_for(layout);
      }
      slot_bytes_ = std::max(slot_bytes_, bytes);
    }
  }
  std::byte* memory = pages_.emplace((num_slots + num_spare) * slot_bytes_, "the experts").data();
  for (int64_t slot = num_slots + num_spare - 1; slot >= 0; --slot) {
    free_slots_.push_back(memory + slot * slot_bytes_);
  }
}

void ExpertSlots::address(int layer, std::span<Choice> routes, uint32_t pick) const {
  const std::vector<std::vector<int>>& ranks_of = layers_.at(layer).ranks_of;
  for (Choice& route : routes) {
    const std::vector<int>& ranks = ranks_of[route.expert];
    route.expert += ranks[pick % ranks.size()] * static_cast<int>(ranks_of.size());
  }
  std::ranges::sort(routes, {}, &Choice::expert);
}

void ExpertSlots::begin(int layer, const ExpertPlacement& placement) {
  const std::vector<std::vector<MatrixId>>& ids = ids_.at(layer);
  const std::map<int, std::byte*>& held = layers_.at(layer).slots;
  next_layer_ = layer;
  next_ = {std::vector<std::vector<int>>(ids.size())};
  for (int rank = 0; rank < std::ssize(placement); ++rank) {
    for (const int expert : placement[rank]) next_.ranks_of[expert].push_back(rank);
  }
  gained_.clear();
  for (const int expert : placement[rank_]) {
    std::byte* memory = next_.slots[expert] = held.contains(expert) ? held.at(expert) : free_slots_.back();
    if (held.contains(expert)) continue;
    free_slots_.pop_back();
    gained_.push_back(expert);
    for (const MatrixId id : ids[expert]) {
      const PanelLayout layout(graph_.matrices[id], word_format_);
      matrices_[id].emplace(layout, memory);
      memory += PackedMatrix::bytes_for(layout);
    }
  }
}

// No step reads the values of an expert that is not here yet.
void ExpertSlots::load(ThreadPool* pool) {
  const auto read = [this](int index, int /*thread*/) {
    std::fill_n(next_.slots.at(gained_[index]), slot_bytes_, std::byte{0});
    for (const MatrixId id : ids_.at(next_layer_)[gained_[index]]) {
      const Matrix& matrix = graph_.matrices[id];
      for (int first = 0; first < matrix.outputs; first += outputs_per_read(matrix)) {
        const Range outputs{first, std::min(first + outputs_per_read(matrix), matrix.outputs)};
        matrices_[id].value().read_from(matrix, outputs, first);
      }
    }
  };
  if (pool != nullptr) return pool->for_each(static_cast<int>(gained_.size()), read);
  for (int index = 0; index < std::ssize(gained_); ++index) read(index, 0);
}

void ExpertSlots::commit() {
  Layer& layer = layers_.at(next_layer_);
  for (const auto& [expert, slot] : layer.slots) {
    if (!next_.slots.contains(expert)) free_slots_.push_back(slot);
  }
  layer = std::exchange(next_, {});
}

}  // namespace moraine::cpu

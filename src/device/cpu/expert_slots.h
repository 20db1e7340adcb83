#pragma once

#include <map>
#include <optional>
#include <vector>

#include "base/pages.h"
#include "device/cpu/packed_matrix.h"
#include "device/movable_experts.h"
#include "moe/dispatcher.h"

namespace moraine::cpu {

// The memory of the experts that a rank holds for now: a slot for each, and spare ones for one layer.
class ExpertSlots final : public MovableExperts {
 public:
  ExpertSlots(const Graph& graph, MovableLayers layers, WordFormat word_format, int rank);

  // Each has its layout and its address for good, and values while its expert is here.
  const PackedMatrix* find(MatrixId id) const { return matrices_[id] ? &*matrices_[id] : nullptr; }

  // Numbers a token's routes for a dispatcher, as if each rank had all experts. Of an expert's replicas,
  // `pick` chooses one.
  void address(int layer, std::span<Choice> routes, uint32_t pick) const;

  void begin(int layer, const ExpertPlacement& placement) override;
  void load(ThreadPool* pool) override;
  void commit() override;

 private:
  struct Layer {
    std::vector<std::vector<int>> ranks_of;  // by expert
    std::map<int, std::byte*> slots;         // of those that are here
  };

  const Graph& graph_;
  MovableLayers ids_;
  WordFormat word_format_;
  int rank_;
  std::vector<std::optional<PackedMatrix>> matrices_;  // by id
  std::optional<Pages> pages_;
  int64_t slot_bytes_ = 0;
  std::vector<std::byte*> free_slots_;
  std::map<int, Layer> layers_;

  // From begin() to commit().
  int next_layer_ = 0;
  Layer next_;
  std::vector<int> gained_;
};

}  // namespace moraine::cpu

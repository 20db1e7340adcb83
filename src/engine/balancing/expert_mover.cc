#include "engine/balancing/expert_mover.h"

#include "base/error.h"
#include "base/progress.h"

namespace moraine {

void limit_to_own_slots(Graph& graph, const ParallelOptions& options, int rank) {
  const int num_ranks = options.layout.num_ranks();
  const int64_t num_redundant = options.eplb.num_redundant_experts;
  for (const auto& [layer, experts] : movable_layers(graph)) {
    const int64_t count = std::ssize(experts);
    if (num_redundant > count * (num_ranks - 1)) {
      throw Error("num_redundant_experts is {}, but with {} each of the {} ranks has every expert already",
                  num_redundant, count * (num_ranks - 1), num_ranks);
    }
    const int num_slots =
        share({0, static_cast<int>(count + num_redundant)}, rank % num_ranks, num_ranks).size();
    for (const std::vector<MatrixId>& ids : std::span(experts).subspan(num_slots)) {
      for (const MatrixId id : ids) graph.borrowed[id] = kOnAnotherRank;
    }
  }
}

ExpertMover::ExpertMover(MovableExperts* experts, const Graph& graph, const ParallelOptions& options,
                         const ExpertLoads& saved, const ChecksummedSource& source, ThreadPool& pool)
    : experts_(experts), source_(source), layers_(movable_layers(graph)) {
  Progress progress("loading experts", std::ssize(layers_));
  for (const auto& [layer, ids] : layers_) {
    experts->begin(layer, first_placement(saved, layer, static_cast<int>(ids.size()),
                                          options.eplb.num_redundant_experts, options.layout.num_ranks()));
    experts->load(&pool);
    experts->commit();
    progress.advance();
  }
}

void ExpertMover::apply(const MoveOrders& orders) {
  if (orders.commits && is_own_move_) experts_->commit();
  if (!orders.next) return;
  is_own_move_ = layers_.contains(orders.next->layer);
  if (!is_own_move_) {
    ++progress_.num_loaded;
    return;
  }
  experts_->begin(orders.next->layer, orders.next->placement);
  loading_ = std::async(std::launch::async, [this] {
    experts_->load(nullptr);
    source_.require_unchanged();  // or they may be another model's
  });
}

const MoveProgress& ExpertMover::progress() {
  if (loading_.valid() && loading_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    try {
      loading_.get();
      ++progress_.num_loaded;
    } catch (const std::exception& error) {
      progress_.failure = error.what();
    }
  }
  return progress_;
}

}  // namespace moraine

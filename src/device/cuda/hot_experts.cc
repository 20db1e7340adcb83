#include "device/cuda/hot_experts.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/progress.h"
#include "device/host_memory.h"

namespace moraine::cuda {
namespace {

constexpr int kStepsBetweenMoves = 4;
constexpr int kStepsToHalveHeat = 512;

// Experts that are about as hot would keep changing places.
constexpr float kLeastHeatRatio = 1.25F;
constexpr float kLeastHeatGain = 3;

std::vector<int> count_slots(const std::deque<ExpertProducts>& layers, int64_t bytes) {
  std::vector<int> counts(layers.size());
  for (int64_t before = 0; std::exchange(before, bytes) != bytes;) {
    for (size_t index = 0; index < layers.size(); ++index) {
      if (counts[index] == layers[index].num_experts() || layers[index].expert_bytes() > bytes) continue;
      ++counts[index];
      bytes -= layers[index].expert_bytes();
    }
  }
  return counts;
}

}  // namespace

HotExperts::HotExperts(const Context& context, const ExpertHost& host, std::deque<ExpertProducts>& layers,
                       int64_t bytes)
    : context_(context) {
  int64_t parcel_bytes = std::min(kHotParcelBytes, bytes);
  for (size_t index = 0; const int num_slots : count_slots(layers, bytes)) {
    ExpertProducts& layer = layers[index++];
    if (num_slots == 0) continue;
    parcel_bytes = std::max(parcel_bytes, layer.expert_bytes());
    layers_.emplace(&layer, Layer{&layer, ExpertSet(layer.num_experts()),
                                  Memory::on_gpu(num_slots * layer.expert_bytes(), "the hottest experts"),
                                  std::vector<int>(num_slots), std::vector<float>(layer.num_experts())});
  }
  parcel_.emplace(context, host, parcel_bytes);
  fill_slots(host.pool);
}

// Nothing is known yet, so the first experts are as good as any.
void HotExperts::fill_slots(ThreadPool& pool) {
  int64_t bytes = 0;
  for (const auto& [products, layer] : layers_) bytes += layer.slots.bytes();
  Progress progress("copying experts to the GPU", bytes, Progress::Unit::bytes);
  const auto deliver = [&] {
    parcel_->read(&pool);
    progress.advance(parcel_->used_bytes());
    parcel_->send();
    context_.wait();
  };
  for (auto& [products, layer] : layers_) {
    for (int slot = 0; slot < std::ssize(layer.expert_of_slot); ++slot) {
      if (!parcel_->has_room_for(*products)) deliver();
      parcel_->add(*layer.products, slot, layer.slot(slot));
      layer.expert_of_slot[slot] = slot;
      layer.hot.set(slot, true);
    }
    layer.hot.upload(context_);
  }
  deliver();
}

const ExpertSet* HotExperts::of(const ExpertProducts* layer) const {
  const auto found = layers_.find(layer);
  return found == layers_.end() ? nullptr : &found->second.hot;
}

// The host reads an expert once in a step, for however many tokens.
void HotExperts::count(const ExpertProducts* layer, std::span<const int> num_routes) {
  const auto found = layers_.find(layer);
  if (found == layers_.end()) return;
  for (size_t expert = 0; float& heat : found->second.heat) heat += num_routes[expert++] > 0 ? 1 : 0;
}

int HotExperts::begin_step() {
  if (++num_steps_ % kStepsToHalveHeat == 0) {
    for (auto& [products, layer] : layers_) {
      for (float& heat : layer.heat) heat /= 2;
    }
  }
  if (reading_.valid()) {
    return reading_.wait_for(std::chrono::seconds(0)) == std::future_status::ready ? end_moves() : 0;
  }
  if (parcel_ && num_steps_ % kStepsBetweenMoves == 0) begin_moves();
  return 0;
}

std::optional<HotExperts::Move> HotExperts::best_move(Layer& layer) {
  const auto coldest =
      std::ranges::min_element(layer.expert_of_slot, {}, [&](int one) { return layer.heat[one]; });
  float to_beat = layer.heat[*coldest] * kLeastHeatRatio + kLeastHeatGain;
  std::optional<Move> best;
  for (int expert = 0; expert < std::ssize(layer.heat); ++expert) {
    if (layer.hot.contains(expert) || layer.heat[expert] <= to_beat) continue;
    to_beat = layer.heat[expert];
    best = {&layer, static_cast<int>(coldest - layer.expert_of_slot.begin()), expert,
            to_beat - layer.heat[*coldest]};
  }
  return best;
}

void HotExperts::begin_moves() {
  std::vector<Move> candidates;
  for (auto& [products, layer] : layers_) {
    if (const std::optional<Move> move = best_move(layer)) candidates.push_back(*move);
  }
  std::ranges::sort(candidates, std::greater(), &Move::gain);
  for (const Move& move : candidates) {
    if (!parcel_->has_room_for(*move.layer->products)) continue;
    parcel_->add(*move.layer->products, move.expert, move.layer->slot(move.slot));
    moves_.push_back(move);
  }
  if (!moves_.empty()) reading_ = std::async(std::launch::async, [this] { parcel_->read(nullptr); });
}

int HotExperts::end_moves() {
  const std::vector<Move> moves = std::exchange(moves_, {});
  try {
    reading_.get();
  } catch (const Error& error) {
    log_warning("the experts on the GPU stay as they are from now on: {}", error.what());
    parcel_.reset();
    return 0;
  }
  parcel_->send();
  for (const auto& [layer, slot, expert, gain] : moves) {
    layer->hot.set(std::exchange(layer->expert_of_slot[slot], expert), false);
    layer->hot.set(expert, true);
    layer->hot.upload(context_);
  }
  return static_cast<int>(moves.size());
}

}  // namespace moraine::cuda

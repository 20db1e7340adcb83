#pragma once

#include <future>
#include <map>

#include "device/cuda/expert_parcel.h"

namespace moraine::cuda {

// Keeps copies of each layer's most used experts on the GPU. A newcomer is read beside the steps, and takes
// its place between two of them. Kernels find it through memory, so no captured graph notices.
class HotExperts {
 public:
  // Gives the layers equal numbers of slots, as far as the bytes go, and fills those.
  HotExperts(const Context& context, const ExpertHost& host, std::deque<ExpertProducts>& layers,
             int64_t bytes);

  // Null for a layer without slots.
  const ExpertSet* of(const ExpertProducts* layer) const;

  // A step had so many routes to each expert. It may call from another thread than begin_step().
  void count(const ExpertProducts* layer, std::span<const int> num_routes);

  // The step before has ended. Returns how many experts have moved in.
  int begin_step();

 private:
  struct Layer {
    ExpertProducts* products;
    ExpertSet hot;
    Memory slots;
    std::vector<int> expert_of_slot;
    std::vector<float> heat;  // by expert: the steps that chose it, of which earlier ones count for less

    std::byte* slot(int index) const { return slots.data() + index * products->expert_bytes(); }
  };

  struct Move {
    Layer* layer;
    int slot;
    int expert;
    float gain;
  };

  static std::optional<Move> best_move(Layer& layer);
  void fill_slots(ThreadPool& pool);
  void begin_moves();
  int end_moves();

  const Context& context_;
  std::map<const ExpertProducts*, Layer> layers_;
  std::optional<ExpertParcel> parcel_;  // unless reading has failed
  int64_t num_steps_ = 0;
  std::vector<Move> moves_;
  std::future<void> reading_;  // of those
};

}  // namespace moraine::cuda

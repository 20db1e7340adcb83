#include "device/cuda/expert_stream.h"

#include <algorithm>

#include "device/host_memory.h"

namespace moraine::cuda {

int64_t ExpertStream::share_of(int64_t bytes, const std::deque<ExpertProducts>& layers) {
  int64_t largest = 0;
  int64_t all = 0;
  for (const ExpertProducts& layer : layers) {
    largest = std::max(largest, layer.expert_bytes());
    all += layer.num_experts() * layer.expert_bytes();
  }
  if (bytes >= all || bytes < largest) return 0;
  return std::max<int64_t>(std::min(bytes / 4, kStreamedParcelBytes) / largest, 1) * largest;
}

ExpertStream::ExpertStream(const Context& context, const ExpertHost& host,
                           const std::deque<ExpertProducts>& layers, int64_t bytes)
    : context_(context),
      pool_(host.pool),
      landing_(Memory::on_gpu(bytes, "streamed experts")),
      landed_(std::ranges::max_element(layers, {}, &ExpertProducts::num_experts)->num_experts()),
      parcels_{ExpertParcel(context, host, bytes), ExpertParcel(context, host, bytes)} {}

void ExpertStream::run(ExpertProducts& layer, std::span<const int> experts, Extent& extent) {
  for (int turn = 0; !experts.empty(); ++turn) {
    ExpertParcel& parcel = parcels_[turn % 2];
    size_t count = 0;
    while (count < experts.size() && parcel.has_room_for(layer)) {
      parcel.add(layer, experts[count++], landing_.data() + parcel.used_bytes());
    }
    parcel.read(&pool_);
    parcel.send();
    landed_.clear();
    for (const int expert : experts.first(count)) landed_.set(expert, true);
    landed_.upload(context_);
    layer.multiply(landed_, extent);
    layer.add_to_sums(extent);
    experts = experts.subspan(count);
  }
  context_.wait();
}

}  // namespace moraine::cuda

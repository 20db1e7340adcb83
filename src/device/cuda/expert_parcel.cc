#include "device/cuda/expert_parcel.h"

#include <set>

namespace moraine::cuda {

ExpertParcel::ExpertParcel(const Context& context, const ExpertHost& host, int64_t bytes)
    : context_(context), host_(host), images_(Memory::pinned(bytes, "experts on their way")) {}

bool ExpertParcel::has_room_for(const ExpertProducts& layer) const {
  return used_bytes_ + layer.expert_bytes() <= images_.bytes();
}

void ExpertParcel::add(ExpertProducts& layer, int expert, std::byte* destination) {
  int64_t offset = 0;
  for (int product = 0; product < layer.num_products(); ++product) {
    items_.push_back(
        {&layer, product, expert, images_.data() + used_bytes_ + offset, destination + offset, {}});
    offset += stored_bytes(layer.matrix(product, expert));
  }
  used_bytes_ += layer.expert_bytes();
}

void ExpertParcel::read(ThreadPool* pool) {
  const auto read_one = [](Item& item) {
    item.view = lay_out(item.layer->matrix(item.product, item.expert), item.image, item.destination);
  };
  if (pool != nullptr) {
    pool->for_each(static_cast<int>(items_.size()),
                   [&](int index, int /*thread*/) { read_one(items_[index]); });
  } else {
    std::ranges::for_each(items_, read_one);
  }
  host_.require_same_checkpoint();
}

void ExpertParcel::send() {
  context_.wait();
  std::set<ExpertProducts*> layers;
  for (const auto& [layer, product, expert, image, destination, view] : items_) {
    context_.copy(destination, image, stored_bytes(layer->matrix(product, expert)), cudaMemcpyHostToDevice);
    layer->set_view(product, expert, view);
    layers.insert(layer);
  }
  for (const ExpertProducts* layer : layers) layer->upload_views();
  items_.clear();
  used_bytes_ = 0;
}

}  // namespace moraine::cuda

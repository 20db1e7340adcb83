#include "device/cuda/step_buffer.h"

#include <algorithm>

namespace moraine::cuda {
namespace {

constexpr int64_t kViewBytes = round_up(sizeof(StepView), Memory::kAlignment);

int64_t with_room_to_grow(int64_t bytes) { return bytes + bytes / 2; }

}  // namespace

StepBuffer::StepBuffer(const Context& context, const Capacity& capacity)
    : context_(context), packer_(capacity), view_(Memory::on_gpu(sizeof(StepView), "a step")) {
  // Only inputs, and sequences that share many blocks, take more. An encoder's blocks hold nothing, so it is
  // given any number.
  constexpr int kMostBlocksAhead = 1 << 20;
  constexpr int64_t kBytesPerToken =
      sizeof(StepToken) + sizeof(StepSequence) + sizeof(DrawRequest) + sizeof(int);
  int64_t bytes = capacity.num_tokens * kBytesPerToken;
  for (const CacheGroup& group : capacity.cache_groups) {
    bytes += (int64_t{2} * capacity.num_tokens + std::min(group.num_blocks, kMostBlocksAhead)) * 4;
  }
  reserve(bytes);
}

int64_t StepBuffer::input_bytes(const Graph& graph, const Capacity& capacity) {
  int64_t row_bytes = 0;
  for (const InputSpec& input : graph.inputs) {
    if (!input.is_optional) row_bytes += int64_t{input.width} * dtype_bytes(input.element);
  }
  return with_room_to_grow(capacity.num_tokens * row_bytes);
}

void StepBuffer::reserve(int64_t bytes) {
  if (bytes <= arrays_.bytes() && staged_.bytes() > 0) return;
  arrays_ = {};
  staged_ = Memory::pinned(kViewBytes + with_room_to_grow(bytes), "a step");
  arrays_ = Memory::on_gpu(with_room_to_grow(bytes), "a step");
}

void StepBuffer::upload(const Step& step, const BoundInputs& inputs, std::span<const DrawRequest> draws) {
  const int64_t bytes = packer_.take(step, inputs, draws);
  reserve(bytes);
  *staged_.data<StepView>() = packer_.pack(staged_.data() + kViewBytes, arrays_.data());
  context_.copy(view_.data(), staged_.data(), sizeof(StepView), cudaMemcpyHostToDevice);
  context_.copy(arrays_.data(), staged_.data() + kViewBytes, bytes, cudaMemcpyHostToDevice);
}

}  // namespace moraine::cuda

#include "device/ascend/cann/memory.h"

#include <algorithm>
#include <utility>

#include "device/ascend/cann/library.h"
#include "device/ascend/footprint.h"

namespace moraine::ascend {

Memory Memory::on_npu(int64_t bytes) {
  void* data = nullptr;
  MORAINE_CANN(aclrtMalloc)(&data, padded_bytes(bytes), ACL_MEM_MALLOC_HUGE_FIRST);
  return {data, bytes, MORAINE_CANN(aclrtFree).unchecked};
}

Memory Memory::pinned(int64_t bytes) {
  void* data = nullptr;
  MORAINE_CANN(aclrtMallocHost)(&data, padded_bytes(bytes));
  return {data, bytes, MORAINE_CANN(aclrtFreeHost).unchecked};
}

void upload(std::span<const std::byte> from, std::byte* to) {
  MORAINE_CANN(aclrtMemcpy)(to, from.size(), from.data(), from.size(), ACL_MEMCPY_HOST_TO_DEVICE);
}

void download(const std::byte* from, std::span<std::byte> to) {
  MORAINE_CANN(aclrtMemcpy)(to.data(), to.size(), from, to.size(), ACL_MEMCPY_DEVICE_TO_HOST);
}

std::byte* Stack::push(int64_t bytes) {
  bytes = padded_bytes(bytes);
  while (top_.chunk < chunks_.size() && top_.offset + bytes > chunks_[top_.chunk].bytes()) {
    top_ = {top_.chunk + 1};
  }
  if (top_.chunk == chunks_.size()) {
    // With room to spare, so that sizes which creep up from step to step do not each take a new chunk.
    chunks_.push_back(allocate_(std::max(chunks_.empty() ? bytes : bytes + bytes / 2, chunk_bytes_)));
  }
  return chunks_[top_.chunk].data() + std::exchange(top_.offset, top_.offset + bytes);
}

View Stack::push(aclDataType type, Shape shape) {
  View view(nullptr, type, std::move(shape));
  view.place_at(push(view.bytes()));
  return view;
}

}  // namespace moraine::ascend

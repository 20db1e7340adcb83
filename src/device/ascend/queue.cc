#include "device/ascend/queue.h"

#include <thread>
#include <utility>

namespace moraine::ascend {

// The estimate is taken at once. What goes beyond it, as workspaces may, comes in smaller chunks.
Queue::Queue(const Context& context, const Communicator* communicator, int64_t scratch_bytes)
    : context_(context), communicator_(communicator), scratch_(Memory::on_npu, int64_t{128} << 20) {
  scratch_.push(scratch_bytes);
  release_temporaries();
}

// The relaxed mode lets the scratch grow, and CANN load a kernel, during a capture.
aclrtStream Queue::stream() {
  if (recording_ != nullptr && !is_capturing_) {
    MORAINE_CANN(aclmdlRICaptureBegin)(context_.stream(), ACL_MODEL_RI_CAPTURE_MODE_RELAXED);
    is_capturing_ = true;
  }
  return context_.stream();
}

void Queue::move(std::byte* to, const std::byte* from, int64_t bytes, aclrtMemcpyKind kind) {
  if (bytes > 0) MORAINE_CANN(aclrtMemcpyAsync)(to, bytes, from, bytes, kind, stream());
}

void Queue::zero(const View& contiguous) {
  const int64_t bytes = contiguous.bytes();
  if (bytes > 0) MORAINE_CANN(aclrtMemsetAsync)(contiguous.data, bytes, 0, bytes, stream());
}

// A collective that waits for a lost rank would hold a plain synchronisation up for half an hour.
void Queue::wait() try {
  aclrtStreamStatus status = ACL_STREAM_STATUS_NOT_READY;
  while (communicator_ != nullptr && status != ACL_STREAM_STATUS_COMPLETE) {
    communicator_->throw_if_failed();
    MORAINE_CANN(aclrtStreamQuery)(context_.stream(), &status);
    std::this_thread::yield();
  }
  MORAINE_CANN(aclrtSynchronizeStream)(context_.stream());
} catch (const Error& error) {
  throw RankFailure("{}", error.what());
}

void Queue::outside_graphs(std::function<void()> work) {
  if (recording_ == nullptr) return work();
  end_piece();
  recording_->parts.push_back({nullptr, std::move(work), mark()});
}

void Queue::end_piece() {
  if (!std::exchange(is_capturing_, false)) return;
  aclmdlRI piece = nullptr;
  MORAINE_CANN(aclmdlRICaptureEnd)(context_.stream(), &piece);
  recording_->parts.push_back({{piece, MORAINE_CANN(aclmdlRIDestroy).unchecked}});
}

Recording Queue::record(const std::function<void()>& launches) {
  Recording recording;
  recording_ = &recording;
  try {
    launches();
    end_piece();
  } catch (...) {
    aclmdlRI piece = nullptr;
    if (std::exchange(is_capturing_, false) &&
        MORAINE_CANN(aclmdlRICaptureEnd).unchecked(context_.stream(), &piece) == ACL_SUCCESS) {
      MORAINE_CANN(aclmdlRIDestroy).unchecked(piece);
    }
    recording_ = nullptr;
    throw;
  }
  recording_ = nullptr;
  return recording;
}

void Queue::replay(const Recording& recording) {
  for (const auto& [piece, work, scratch] : recording.parts) {
    if (piece) {
      MORAINE_CANN(aclmdlRIExecuteAsync)(piece.get(), stream());
    } else {
      scratch_.pop_to(scratch);
      work();
    }
  }
}

}  // namespace moraine::ascend

#include "device/cuda/branch.h"

namespace moraine::cuda {

Branch::Branch(const Context& context)
    : trunk_(context.queue().stream),
      passed_(make_event(cudaEventDisableTiming)),
      idle_(make_event(cudaEventDisableTiming | cudaEventBlockingSync)) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
  stream_.reset(stream, cudaStreamDestroy);
}

Branch::~Branch() {
  cudaStreamSynchronize(trunk_);
  cudaStreamSynchronize(stream_.get());
}

Branch::Event Branch::make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "making an event");
  return {event, cudaEventDestroy};
}

// A wait is for the event as it stands at the call, so one event serves every time.
void Branch::order(cudaStream_t earlier, cudaStream_t later) const {
  check(cudaEventRecord(passed_.get(), earlier), "recording an event");
  check(cudaStreamWaitEvent(later, passed_.get(), 0), "waiting for an event");
}

void Branch::call(void (*function)(void*), void* argument) const {
  check(cudaLaunchHostFunc(stream_.get(), function, argument), "calling the host");
}

void Branch::upload(void* to, const void* from, int64_t bytes) const {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream_.get()), "a copy");
}

void Branch::sleep_until_idle() const {
  if (cudaEventRecord(idle_.get(), trunk_) == cudaSuccess) cudaEventSynchronize(idle_.get());
}

}  // namespace moraine::cuda

#include "device/ascend/simulator/runtime/stream.h"

#include <algorithm>

#include "device/ascend/simulator/runtime/handles.h"
#include "device/ascend/simulator/runtime/settings.h"

namespace moraine::simulator {

void StreamShare::grow_to(int64_t count) {
  const int64_t limit = number_setting("ASCEND_SIMULATOR_STREAMS", 2048);
  REQUIRE_OR(ACL_ERROR_RT_NO_STREAM_RESOURCE, context_->streams + count - count_ <= limit, "the device's ",
             limit, " streams are used up");
  context_->streams += count - std::exchange(count_, count);
}

void StreamShare::check_is_current(const char* name) const {
  REQUIRE_OR(ACL_ERROR_RT_STREAM_CONTEXT, context_ == current_context(), name, " is of another context");
}

// The costs are those behind vllm-ascend's budget. With AIV, each group and MC2 take a stream. Otherwise the
// tensor-parallel and the data-parallel group take two each, and the experts' none.
void Graph::record(std::shared_ptr<const Task> task) {
  has_mc2 |= task->is_mc2;
  if (!task->is_mc2 && task->cards.size() > 1) groups.insert(task->cards);
  const bool aiv = setting("HCCL_OP_EXPANSION_MODE") == "AIV";
  try {
    share.grow_to(1 + (aiv ? groups.size() + has_mc2 : 2 * std::min<size_t>(groups.size(), 2)));
  } catch (const Failure&) {
    invalidated = true;
    throw;
  }
  tasks.push_back(std::move(task));
}

std::shared_ptr<Stream> Stream::of(aclrtStream handle) {
  current_context();
  if (!handle) lacks("the default stream");
  auto stream = Handles<Stream>::get(handle, "the stream");
  stream->share_.check_is_current("the stream");
  return stream;
}

void Stream::submit(Task task) {
  const std::lock_guard lock(mutex_);
  auto shared = std::make_shared<const Task>(std::move(task));
  if (capture_) return capture_->record(std::move(shared));
  queue_.push_back(std::move(shared));
}

void Stream::replay(const std::shared_ptr<Graph>& graph) {
  graph->share.check_is_current("the graph");
  const std::lock_guard lock(mutex_);
  refuse_in_capture("run a graph");
  const auto check = [held = std::weak_ptr(graph)] {
    REQUIRE(!held.expired(), "the graph was destroyed before it ran");
    return true;
  };
  queue_.push_back(std::make_shared<const Task>(Task{"aclmdlRIExecuteAsync", check}));
  queue_.insert(queue_.end(), graph->tasks.begin(), graph->tasks.end());
}

// A task's failure is reported once, and what was queued behind it is dropped.
bool Stream::advance() {
  const std::lock_guard lock(mutex_);
  refuse_in_capture("be queried or synchronised");
  for (; !queue_.empty(); queue_.pop_front()) {
    REQUIRE_OR(ACL_ERROR_RT_STREAM_ABORT, !abandoned_, "the stream has been destroyed");
    const auto task = queue_.front();
    try {
      if (!task->run()) return false;
    } catch (const Failure& failure) {
      queue_.clear();
      fail(failure.status == kBadArgument ? ACL_ERROR_RT_AICORE_EXCEPTION : failure.status,
           {task->name, " failed on the device: ", failure.what()});
    }
  }
  return true;
}

void Stream::refuse_in_capture(const char* what) {
  if (!capture_) return;
  capture_->invalidated = true;
  fail(ACL_ERROR_RT_STREAM_CAPTURED, {"a stream that is being captured cannot ", what});
}

void Stream::begin_capture(aclmdlRICaptureMode mode) {
  const std::lock_guard lock(mutex_);
  refuse_in_capture("begin another capture");
  capture_ = std::make_shared<Graph>();
  capturing_thread_ = std::this_thread::get_id();
  mode_ = mode;
}

std::shared_ptr<Graph> Stream::end_capture() {
  const std::lock_guard lock(mutex_);
  REQUIRE_OR(ACL_ERROR_RT_STREAM_NOT_CAPTURED, capture_, "the stream is not being captured");
  REQUIRE_OR(ACL_ERROR_RT_STREAM_CAPTURE_WRONG_THREAD,
             mode_ == ACL_MODEL_RI_CAPTURE_MODE_RELAXED || capturing_thread_ == std::this_thread::get_id(),
             "only a relaxed capture may end in another thread than it began in");
  mode_ = ACL_MODEL_RI_CAPTURE_MODE_RELAXED;
  auto graph = std::exchange(capture_, nullptr);
  REQUIRE_OR(ACL_ERROR_RT_STREAM_CAPTURE_INVALIDATED, !graph->invalidated,
             "a call failed during the capture");
  return graph;
}

bool Stream::forbids_unsafe_calls() const {
  return mode_ == ACL_MODEL_RI_CAPTURE_MODE_GLOBAL ||
         (mode_ == ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL && capturing_thread_ == std::this_thread::get_id());
}

EXPORTED aclError aclrtCreateStream(aclrtStream* stream) {
  return guarded(__func__, ACL_ERROR_INVALID_PARAM, [&] {
    REQUIRE(stream, "stream is null");
    *stream = Handles<Stream>::add(std::make_shared<Stream>());
  });
}

EXPORTED aclError aclrtSynchronizeStream(aclrtStream stream) {
  return guarded(__func__, ACL_ERROR_RT_PARAM_INVALID, [&] {
    // A task that waits for other ranks sleeps before it gives up its turn.
    for (const auto held = Stream::of(stream); !held->advance();) std::this_thread::yield();
  });
}

EXPORTED aclError aclrtStreamQuery(aclrtStream stream, aclrtStreamStatus* status) {
  return guarded(__func__, ACL_ERROR_RT_PARAM_INVALID, [&] {
    REQUIRE(status, "status is null");
    *status = Stream::of(stream)->advance() ? ACL_STREAM_STATUS_COMPLETE : ACL_STREAM_STATUS_NOT_READY;
  });
}

EXPORTED aclError aclrtDestroyStreamForce(aclrtStream stream) {
  return guarded(__func__, ACL_ERROR_RT_PARAM_INVALID, [&] {
    Stream::of(stream)->abandon();
    Handles<Stream>::remove(stream, "the stream");
  });
}

EXPORTED aclError aclrtDestroyStream(aclrtStream stream) {
  const aclError status = aclrtSynchronizeStream(stream);
  return status == ACL_SUCCESS ? aclrtDestroyStreamForce(stream) : status;
}

EXPORTED aclError aclmdlRICaptureBegin(aclrtStream stream, aclmdlRICaptureMode mode) {
  return guarded(__func__, ACL_ERROR_RT_PARAM_INVALID, [&] { Stream::of(stream)->begin_capture(mode); });
}

EXPORTED aclError aclmdlRICaptureEnd(aclrtStream stream, aclmdlRI* graph) {
  return guarded(__func__, ACL_ERROR_RT_PARAM_INVALID, [&] {
    REQUIRE(graph, "modelRI is null");
    *graph = Handles<Graph>::add(Stream::of(stream)->end_capture());
  });
}

EXPORTED aclError aclmdlRIExecuteAsync(aclmdlRI graph, aclrtStream stream) {
  return guarded(__func__, ACL_ERROR_RT_PARAM_INVALID,
                 [&] { Stream::of(stream)->replay(Handles<Graph>::get(graph, "the graph")); });
}

EXPORTED aclError aclmdlRIDestroy(aclmdlRI graph) {
  return guarded(__func__, ACL_ERROR_RT_PARAM_INVALID, [&] {
    current_context();
    Handles<Graph>::remove(graph, "the graph");
  });
}

}  // namespace moraine::simulator

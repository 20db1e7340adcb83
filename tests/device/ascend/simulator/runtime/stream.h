#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "device/ascend/simulator/runtime/context.h"
#include "device/ascend/simulator/runtime/failure.h"

namespace moraine::simulator {

// It owns copies of its host arguments, and may run any number of times.
struct Task {
  const char* name;
  std::function<bool()> run;  // false if it waits for other ranks, and must be called again
  Dims cards;                 // of those ranks
  bool is_mc2 = false;
};

// A share of a device's streams.
class StreamShare {
 public:
  explicit StreamShare(std::shared_ptr<Context> context) : context_(std::move(context)) { grow_to(1); }
  StreamShare(const StreamShare&) = delete;
  ~StreamShare() { context_->streams -= count_; }

  void grow_to(int64_t count);
  void check_is_current(const char* name) const;

 private:
  std::shared_ptr<Context> context_;
  int64_t count_ = 0;
};

struct Graph {
  StreamShare share{current_context()};
  std::vector<std::shared_ptr<const Task>> tasks;
  std::set<Dims> groups;  // the cards of each group that it has collectives with
  bool has_mc2 = false;
  bool invalidated = false;

  void record(std::shared_ptr<const Task> task);
};

// Nothing in it runs until the host asks how far it is.
class Stream {
 public:
  // Fails unless it belongs to the calling thread's context.
  static std::shared_ptr<Stream> of(aclrtStream handle);

  void submit(Task task);
  void replay(const std::shared_ptr<Graph>& graph);

  // Runs what it can without other ranks, and says whether that was everything.
  bool advance();
  void abandon() { abandoned_ = true; }

  void begin_capture(aclmdlRICaptureMode mode);
  std::shared_ptr<Graph> end_capture();
  // Whether its capture keeps the calling thread from synchronous copies.
  bool forbids_unsafe_calls() const;

 private:
  void refuse_in_capture(const char* what);

  StreamShare share_{current_context()};
  std::mutex mutex_;
  std::deque<std::shared_ptr<const Task>> queue_;
  std::atomic<bool> abandoned_ = false;
  std::shared_ptr<Graph> capture_;
  std::atomic<aclmdlRICaptureMode> mode_ = ACL_MODEL_RI_CAPTURE_MODE_RELAXED;
  std::atomic<std::thread::id> capturing_thread_;
};

}  // namespace moraine::simulator

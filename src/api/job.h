#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "api/delta.h"
#include "api/kv_transfer.h"
#include "api/reply.h"
#include "api/task.h"

namespace moraine {

// Puts the deltas of one request in its protocol's form.
class ReplyWriter {
 public:
  virtual ~ReplyWriter() = default;

  // The reply that is not streamed, from the whole of each choice.
  virtual std::string body(std::span<const Delta> choices) = 0;

  // Server-sent events: those of every delta, then one of the two endings.
  virtual std::string events(const Delta& delta) = 0;
  virtual std::string closing_events() = 0;
  virtual std::string failure_events(const Failure& failure) = 0;

  // Of a delta that only says how far a prompt has come.
  virtual std::string progress_events(const Delta& delta) = 0;

  // Something that clients skip, for a stream that has been silent. It may come before the first delta.
  virtual std::string keep_alive() { return ": keep-alive\n\n"; }
};

// What a protocol makes of a request that needs the model.
struct Job {
  Task task;
  std::unique_ptr<ReplyWriter> writer;
  KvTransfer transfer;
};

using PooledOutputs = std::span<const std::span<const float>>;  // one for each input

// The same of a request to embed or score, which is never streamed.
struct PoolingJob {
  std::vector<Request> inputs;
  std::function<std::string(PooledOutputs)> body;
};

}  // namespace moraine

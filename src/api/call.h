#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "api/generation.h"
#include "api/job.h"
#include "api/reply.h"
#include "api/routes.h"

namespace moraine {

// One request to the API, from its body to its reply. Whatever goes wrong becomes an error reply.
// Destroying a call frees its place in the engine.
//
// route() has the request's protocol read it into a Job: a Task, with the engine's Request for each choice,
// and a ReplyWriter. A Generation runs the task and decodes its outputs into Deltas, which the writer puts in
// the protocol's form.
class Call {
 public:
  // Parses, renders and tokenises, which takes time in proportion to the body, then starts the generation.
  // Calls share cached prefixes and stored responses only if they have the same `tenant`. `path` may have a
  // query.
  Call(ServedModel& model, std::string_view method, std::string_view path, std::string_view body,
       Listener listener, std::string_view tenant = {}, FetchPolicy fetching = FetchPolicy::fetch);

  // If so, nothing has started, and the call is to be made again by a thread that may wait for the network.
  bool is_deferred() const { return is_deferred_; }

  // Whether the answer is a series of take_events(), and not one take_reply().
  bool streams() const { return streams_; }

  // Whether one take_events() may have a whole prompt's log-probabilities to write.
  bool has_long_events() const { return has_long_events_; }

  // Whether there is something to take. The listener is woken when this turns true.
  bool ready() const { return !generation_ || generation_->ready(); }

  Reply take_reply();

  std::string take_events();
  bool stream_ended() const { return !generation_; }

  // What to send while a stream that has not ended has nothing to take, so that nobody gives up on it.
  std::string keep_alive() { return writer_->keep_alive(); }

 private:
  std::string path_;
  Reply reply_;  // where there is no generation
  bool is_deferred_ = false;
  bool streams_ = false;
  bool has_long_events_ = false;
  std::unique_ptr<ReplyWriter> writer_;
  std::function<std::string(PooledOutputs)> pooled_body_;  // in place of the writer, for a PoolingJob
  PromptOffer offer_;
  std::optional<Generation> generation_;
};

}  // namespace moraine

#include "api/generation.h"

#include <algorithm>
#include <deque>
#include <iterator>
#include <mutex>

#include "api/reply.h"

namespace moraine {

// Where the engine's thread leaves the deltas. The engine's sinks share it, as they may outlive a generation.
class Generation::Inbox {
 public:
  Inbox(const Tokenizer* tokenizer, const Task& task, Listener listener)
      : listener_(std::move(listener)),
        stream_(task.stream),
        streams_progress_(task.streams_progress),
        num_open_(task.choices.size()) {
    std::optional<TextStream> text;
    if (tokenizer != nullptr) text.emplace(*tokenizer, task.text);
    for (const Request& request : task.choices) {
      const Timeline timeline{.arrived_at = listener_.arrived_at,
                              .num_prompt_tokens = static_cast<int>(request.prompt.size()),
                              .is_first_of_prompt = request.sampling.choice == 0};
      choices_.push_back({DeltaDecoder(text, task, choices_.size()), timeline});
    }
    if (!stream_) deltas_.resize(choices_.size());
  }

  // Returns whether the choice goes on.
  bool receive(int choice, Output output) {
    const std::scoped_lock lock(mutex_);
    if (closed_) return false;
    const bool was_ready = has_news();
    bool goes_on = true;
    if (output.progress) {
      if (listener_.observer != nullptr) listener_.observer->on_progress(*output.progress);
      if (streams_progress_) deltas_.push_back({.choice = choice, .output = std::move(output)});
    } else {
      Delta delta = choices_[choice].decoder.decode(std::move(output));
      goes_on = !delta.output.finish;
      observe(choices_[choice].timeline, delta.output);
      keep(std::move(delta));
    }
    if (!was_ready && has_news()) listener_.wake();
    return goes_on;
  }

  bool ready() const {
    const std::scoped_lock lock(mutex_);
    return has_news();
  }

  bool ended() const {
    const std::scoped_lock lock(mutex_);
    return num_open_ == 0 && !has_news();
  }

  std::vector<Delta> take() {
    // A reader that has fallen behind catches up in bites, so that other streams get their turn.
    constexpr size_t kMaxBite = 64;
    const std::scoped_lock lock(mutex_);
    if (error_) throw RequestError(*error_);
    const auto end = stream_ ? deltas_.begin() + std::min(deltas_.size(), kMaxBite) : deltas_.end();
    std::vector<Delta> taken(std::move_iterator(deltas_.begin()), std::move_iterator{end});
    deltas_.erase(deltas_.begin(), end);
    return taken;
  }

  // The choices from `num_submitted` on never reached the engine, so they are not aborted.
  void close(size_t num_submitted) {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    for (size_t i = 0; i < num_submitted && listener_.observer != nullptr; ++i) {
      if (!choices_[i].timeline.has_finished) listener_.observer->on_abort(choices_[i].timeline);
    }
    listener_ = {};
  }

 private:
  struct Choice {
    DeltaDecoder decoder;
    Timeline timeline;
  };

  bool has_news() const { return error_ || (!deltas_.empty() && (stream_ || num_open_ == 0)); }

  void keep(Delta delta) {
    if (delta.output.finish) --num_open_;
    if (delta.output.finish == FinishReason::error) {
      error_ = {.status = delta.output.is_dead_end ? 400 : 500, .message = std::move(delta.output.error)};
    } else if (stream_) {
      deltas_.push_back(std::move(delta));
    } else if (Delta& whole = deltas_[delta.choice]; delta.first) {
      whole = std::move(delta);
    } else {
      whole.append(std::move(delta));
    }
  }

  void observe(Timeline& timeline, const Output& output) const {
    if (listener_.observer == nullptr) return;
    timeline.previous_output_at = std::exchange(timeline.last_output_at, std::chrono::steady_clock::now());
    if (++timeline.num_outputs == 1) {
      timeline.scheduled_at = output.scheduled_at;
      timeline.num_cached_tokens = output.num_cached_tokens;
      timeline.first_output_at = timeline.last_output_at;
    }
    timeline.num_output_tokens += output.tokens.size();
    timeline.has_finished = output.finish.has_value();
    if (output.finish != FinishReason::error) listener_.observer->on_output(timeline, output.tokens.size());
    if (output.finish) listener_.observer->on_finish(timeline, *output.finish);
  }

  mutable std::mutex mutex_;
  Listener listener_;
  bool stream_;
  bool streams_progress_;
  size_t num_open_;
  std::vector<Choice> choices_;
  std::deque<Delta> deltas_;  // streamed: in order of arrival; otherwise one for each choice
  std::optional<Failure> error_;
  bool closed_ = false;
};

Generation::Generation(ServedModel& model, Task task, Listener listener) : engine_(model.engine()) {
  const bool reports_progress = task.streams_progress || listener.observer != nullptr;
  inbox_ = std::make_shared<Inbox>(model.has_tokenizer() ? &model.tokenizer() : nullptr, task,
                                   std::move(listener));
  try {
    for (Request& request : task.choices) {
      request.reports_progress = reports_progress;
      const auto sink = [inbox = inbox_, choice = requests_.size()](Output output) {
        return inbox->receive(choice, std::move(output));
      };
      requests_.push_back(engine_.submit(std::move(request), sink));
    }
  } catch (...) {
    cancel();
    throw;
  }
}

Generation::~Generation() { cancel(); }

bool Generation::ready() const { return inbox_->ready(); }

std::vector<Delta> Generation::take() { return inbox_->take(); }

bool Generation::ended() const { return inbox_->ended(); }

void Generation::cancel() {
  inbox_->close(requests_.size());
  for (const RequestId request : requests_) engine_.cancel(request);
}

}  // namespace moraine

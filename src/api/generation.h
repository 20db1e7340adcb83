#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "api/delta.h"
#include "api/served_model.h"
#include "api/task.h"

namespace moraine {

// How far one choice has come.
struct Timeline {
  using Time = std::chrono::steady_clock::time_point;

  Time arrived_at;
  Time scheduled_at;
  Time first_output_at;
  Time previous_output_at;
  Time last_output_at;
  int num_outputs = 0;
  int num_prompt_tokens = 0;
  int num_cached_tokens = 0;
  int num_output_tokens = 0;
  bool is_first_of_prompt = true;  // the others share its prompt
  bool has_finished = false;
};

// Hears of every choice as it runs, mostly on the engine's thread, so it must be quick.
class Observer {
 public:
  virtual ~Observer() = default;
  virtual void on_progress(const PromptProgress& progress) = 0;
  virtual void on_output(const Timeline& timeline, int num_new_tokens) = 0;
  virtual void on_finish(const Timeline& timeline, FinishReason reason) = 0;
  virtual void on_abort(const Timeline& timeline) = 0;
};

// Who waits for a generation. Nothing here is called once the generation is destroyed.
struct Listener {
  std::function<void()> wake;  // called on the engine's thread when ready() turns true
  Observer* observer = nullptr;
  Timeline::Time arrived_at = std::chrono::steady_clock::now();
};

// A task running on the engine. Destroying it frees whatever is still open. No method waits for the model.
class Generation {
 public:
  Generation(ServedModel& model, Task task, Listener listener);
  ~Generation();
  Generation(const Generation&) = delete;
  Generation& operator=(const Generation&) = delete;

  // Whether take() has something to give.
  bool ready() const;

  // Of a streamed task, the next few deltas. Of any other, one delta for each choice, with all of it.
  // Throws a RequestError if the engine failed, or the request's own constraint left no token.
  std::vector<Delta> take();

  // Whether everything has been taken.
  bool ended() const;

 private:
  class Inbox;

  void cancel();

  Engine& engine_;
  std::shared_ptr<Inbox> inbox_;
  std::vector<RequestId> requests_;
};

}  // namespace moraine

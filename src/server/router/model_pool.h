#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <list>
#include <vector>

#include "api/reply.h"
#include "server/metrics.h"
#include "server/router/model_process.h"
#include "server/router/routed_model.h"

namespace moraine {

// Decides which models have a process, and how many threads each may use. It lives on the network thread.
//
// Models are loaded in the order in which requests have come to wait for them. Those that have been idle
// longest make room. If that is not enough, a busy one takes no new request, and leaves after its last.
class ModelPool {
  struct Slot;

 public:
  using Clock = std::chrono::steady_clock;

  // A request's hold on its model, which is loaded for it and stays for as long as this lives.
  class Lease {
   public:
    // `wake` is called when is_waiting() turns false.
    Lease(ModelPool& pool, int model, std::function<void()> wake);
    ~Lease();
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;

    bool is_waiting() const { return state_ == State::waiting; }

    // The request's socket, or none yet. Throws a RequestError if there will be none.
    Descriptor connect();

   private:
    friend class ModelPool;
    enum class State { waiting, admitted, connected, refused };

    ModelPool& pool_;
    Slot& slot_;
    std::function<void()> wake_;
    std::list<Lease*>::iterator place_;
    Clock::time_point since_ = Clock::now();
    State state_ = State::waiting;
    std::string refusal_;
  };

  // Runs `io` until the models that fit together are loaded, in their order, or throws an Error.
  ModelPool(boost::asio::io_context& io, std::vector<RoutedModel> models, const MachineBudget& budget,
            const ServerOptions& options, responses::ResponseStore& store);

  int size() const { return static_cast<int>(slots_.size()); }
  const RoutedModel& model(int index) const { return slots_[index].model; }
  LoadStats stats(int index) const;

  // For a question that does not count as a use of the model. None unless that is loaded.
  Descriptor connect_in_passing(int index) const;

  // Whether some model is loaded, or has not failed at its last attempt.
  bool has_hope() const;

  void count_beat();

  // Refuses those that wait, and dismisses every process.
  void close();

 private:
  struct Slot {
    RoutedModel model;
    boost::asio::steady_timer back_off;
    std::shared_ptr<ModelProcess> process;
    std::list<Lease*> leases;  // the oldest first
    Clock::time_point used_at;
    Clock::time_point changed_at;  // when its process started, or became ready
    bool was_ready = false;        // that process
    bool must_leave = false;
    bool is_backing_off = false;
    bool wants_restart = false;
    int num_failures_in_a_row = 0;
    std::string load_failure;  // of its last attempt
    LoadStats stats;

    bool is(ModelProcess::State state) const { return process && process->state() == state; }
    const Lease* first_waiting() const;
    bool is_busy() const;
  };

  void await_load(const Slot& slot);
  void settle();
  void load_wanted();
  bool has_room_for(const Slot& slot) const;
  void make_room_for(const Slot& slot);
  void start(Slot& slot);
  void on_ready(Slot& slot);
  void on_gone(Slot& slot);
  void on_failure(Slot& slot, const std::string& cause);
  void share_out_cores();
  static void admit_waiting(Slot& slot);
  static void refuse_waiting(Slot& slot, const std::string& refusal);

  boost::asio::io_context& io_;
  MachineBudget budget_;
  int num_cores_;
  const ServerOptions& options_;
  responses::ResponseStore& store_;
  std::deque<Slot> slots_;
  bool is_open_ = false;
};

}  // namespace moraine

#include "server/router/model_pool.h"

#include <algorithm>

#include "base/log.h"
#include "base/machine.h"
#include "base/numbers.h"
#include "server/stall_detector.h"

namespace moraine {
namespace {

using ProcessState = ModelProcess::State;

ModelSetup setup_of(const RoutedModel& model, const ServerOptions& options) {
  return {.flags = model.flags,
          .memory_bytes = model.footprint.memory_bytes,
          .request_log = options.request_log,
          .max_num_queued_reqs = options.max_num_queued_reqs,
          .keep_alive_interval = options.keep_alive_interval,
          .stall_timeout = options.stall_timeout};
}

// 0, 1, 3, 7, ... seconds, and at most this. A model that stays up for as long starts again from 0.
constexpr std::chrono::seconds kLongestBackOff(60);

std::chrono::seconds back_off_after(int num_failures_in_a_row) {
  return std::min(std::chrono::seconds((1 << std::min(num_failures_in_a_row - 1, 16)) - 1), kLongestBackOff);
}

}  // namespace

ModelPool::Lease::Lease(ModelPool& pool, int model, std::function<void()> wake)
    : pool_(pool),
      slot_(pool.slots_[model]),
      wake_(std::move(wake)),
      place_(slot_.leases.insert(slot_.leases.end(), this)) {
  if (!pool_.is_open_) refuse_waiting(slot_, "the server is shutting down");
  if (slot_.is_backing_off && !slot_.load_failure.empty()) refuse_waiting(slot_, slot_.load_failure);
  pool_.settle();
}

// NOLINTNEXTLINE(bugprone-exception-escape): a process that cannot start is a failure of its model.
ModelPool::Lease::~Lease() {
  slot_.leases.erase(place_);
  slot_.used_at = Clock::now();
  pool_.settle();
}

Descriptor ModelPool::Lease::connect() {
  if (state_ == State::refused) throw RequestError({.status = 503, .message = refusal_});
  if (state_ == State::waiting) return {};
  try {
    Descriptor socket = slot_.process->connect();
    if (socket) state_ = State::connected;
    return socket;
  } catch (const Error& error) {
    throw RequestError({.status = 503, .message = error.what()});
  }
}

const ModelPool::Lease* ModelPool::Slot::first_waiting() const {
  const auto found = std::ranges::find_if(leases, &Lease::is_waiting);
  return found == leases.end() ? nullptr : *found;
}

bool ModelPool::Slot::is_busy() const {
  if (is(ProcessState::loading)) return first_waiting() != nullptr;
  return std::ranges::any_of(leases, [](const Lease* lease) {
    return lease->state_ == Lease::State::admitted || lease->state_ == Lease::State::connected;
  });
}

ModelPool::ModelPool(boost::asio::io_context& io, std::vector<RoutedModel> models,
                     const MachineBudget& budget, const ServerOptions& options,
                     responses::ResponseStore& store)
    : io_(io), budget_(budget), num_cores_(usable_cores()), options_(options), store_(store) {
  for (RoutedModel& model : models) slots_.push_back({std::move(model), boost::asio::steady_timer(io_)});
  for (Slot& slot : slots_) {
    if (!has_room_for(slot)) {
      log_info("{} does not fit beside the others, and is loaded on demand", slot.model.name());
      continue;
    }
    start(slot);
    await_load(slot);
    if (!slot.load_failure.empty()) throw Error("{}", slot.load_failure);
  }
  is_open_ = true;
  settle();
}

// Nobody else counts beats yet.
void ModelPool::await_load(const Slot& slot) {
  const Clock::duration beat = StallDetector(options_.stall_timeout).beat();
  for (Clock::time_point next_beat = Clock::now() + beat; slot.is(ProcessState::loading);) {
    if (io_.run_one_until(next_beat) > 0) continue;
    slot.process->count_beat();
    next_beat = Clock::now() + beat;
  }
}

LoadStats ModelPool::stats(int index) const {
  const Slot& slot = slots_[index];
  LoadStats stats = slot.stats;
  stats.is_loaded = slot.is(ProcessState::ready);
  stats.num_waiting = static_cast<int>(std::ranges::count_if(slot.leases, &Lease::is_waiting));
  return stats;
}

Descriptor ModelPool::connect_in_passing(int index) const {
  return slots_[index].is(ProcessState::ready) ? slots_[index].process->connect() : Descriptor();
}

bool ModelPool::has_hope() const {
  return std::ranges::any_of(slots_, [](const Slot& slot) { return slot.load_failure.empty(); });
}

void ModelPool::count_beat() {
  for (const Slot& slot : slots_) {
    if (slot.process) slot.process->count_beat();
  }
}

void ModelPool::close() {
  is_open_ = false;
  for (Slot& slot : slots_) {
    slot.back_off.cancel();
    refuse_waiting(slot, "the server is shutting down");
    if (slot.process) slot.process->dismiss();
  }
}

// After anything has changed.
void ModelPool::settle() {
  if (!is_open_) return;
  for (Slot& slot : slots_) slot.must_leave = false;
  load_wanted();
  for (Slot& slot : slots_) {
    if (slot.is(ProcessState::ready) && !slot.must_leave) admit_waiting(slot);
  }
  share_out_cores();
}

// Nobody passes a model that waits for room, or that might never get any.
void ModelPool::load_wanted() {
  std::vector<Slot*> wanted;
  for (Slot& slot : slots_) {
    if (!slot.process && !slot.is_backing_off && slot.first_waiting() != nullptr) wanted.push_back(&slot);
  }
  std::ranges::sort(wanted, {}, [](const Slot* slot) { return slot->first_waiting()->since_; });
  for (Slot* slot : wanted) {
    if (!has_room_for(*slot)) return make_room_for(*slot);
    start(*slot);
  }
  for (Slot& slot : slots_) {
    if (slot.wants_restart && !slot.is_backing_off && has_room_for(slot)) start(slot);
  }
}

bool ModelPool::has_room_for(const Slot& slot) const {
  std::vector<Footprint> together = {slot.model.footprint};
  for (const Slot& other : slots_) {
    if (other.process) together.push_back(other.model.footprint);
  }
  return budget_.holds(together);
}

void ModelPool::make_room_for(const Slot& slot) {
  std::vector<Slot*> loaded;
  for (Slot& other : slots_) {
    if (other.process && !other.is(ProcessState::leaving)) loaded.push_back(&other);
  }
  std::ranges::sort(loaded, {},
                    [](const Slot* other) { return std::pair(other->is_busy(), other->used_at); });
  std::vector<Footprint> footprints(loaded.size());
  std::ranges::transform(loaded, footprints.begin(),
                         [](const Slot* other) { return other->model.footprint; });

  const std::vector<int> leaving = choose_evictions(budget_, footprints, slot.model.footprint);
  for (const int index : leaving) loaded[index]->must_leave = true;
  if (std::ranges::any_of(leaving, [&](int index) { return loaded[index]->is_busy(); })) return;
  for (const int index : leaving) {
    log_info("Unloading {} to make room for {}", loaded[index]->model.name(), slot.model.name());
    loaded[index]->process->dismiss();
  }
}

void ModelPool::start(Slot& slot) {
  const RoutedModel& model = slot.model;
  slot.wants_restart = false;
  slot.was_ready = false;
  slot.changed_at = Clock::now();
  try {
    slot.process = std::make_shared<ModelProcess>(io_, model.name(), setup_of(model, options_), store_);
  } catch (const std::exception& error) {
    return on_failure(slot, error.what());
  }
  log_info("Loading {} in process {}, with up to {} of memory", model.name(), slot.process->pid(),
           format_bytes(model.footprint.memory_bytes));
  slot.process->listen([this, &slot] {
    slot.is(ProcessState::ready) ? on_ready(slot) : on_gone(slot);
    settle();
  });
}

// Those that it was loaded for get their turn, even if another model waits for its room already.
void ModelPool::on_ready(Slot& slot) {
  const Clock::time_point now = Clock::now();
  log_info("{} is loaded, after {:.1f} s", slot.model.name(),
           std::chrono::duration<double>(now - slot.changed_at).count());
  slot.model.capabilities.max_model_len = slot.process->max_model_len();
  slot.changed_at = slot.used_at = now;
  slot.was_ready = true;
  slot.load_failure.clear();
  ++slot.stats.num_loads;
  admit_waiting(slot);
}

// A request that has not reached the process waits for the next.
void ModelPool::on_gone(Slot& slot) {
  const std::string failure = std::exchange(slot.process, nullptr)->failure();
  for (Lease* lease : slot.leases) {
    if (lease->state_ == Lease::State::admitted) lease->state_ = Lease::State::waiting;
  }
  if (!failure.empty()) on_failure(slot, failure);
}

void ModelPool::on_failure(Slot& slot, const std::string& cause) {
  const std::string message = fmt::format(R"(the model "{}" {}: {})", slot.model.name(),
                                          slot.was_ready ? "has failed" : "cannot be loaded", cause);
  if (slot.was_ready && Clock::now() - slot.changed_at > kLongestBackOff) slot.num_failures_in_a_row = 0;
  if (!slot.was_ready) refuse_waiting(slot, slot.load_failure = message);
  ++slot.stats.num_failures;
  slot.wants_restart = true;
  if (!is_open_) return;

  const std::chrono::seconds delay = back_off_after(++slot.num_failures_in_a_row);
  log_error("{}; it is started again in {} s", message, delay.count());
  slot.is_backing_off = true;
  slot.back_off.expires_after(delay);
  slot.back_off.async_wait([this, &slot](const boost::system::error_code& cancelled) {
    if (cancelled) return;
    slot.is_backing_off = false;
    settle();
  });
}

// A model that is busy alone keeps all its threads, however many they are.
void ModelPool::share_out_cores() {
  std::vector<const Slot*> busy;
  std::vector<int> num_threads;
  for (const Slot& slot : slots_) {
    if (!slot.process || !slot.is_busy() || slot.model.num_threads == 0) continue;
    busy.push_back(&slot);
    num_threads.push_back(slot.model.num_threads);
  }
  const std::vector<int> shares = busy.size() > 1 ? share_cores(num_cores_, num_threads) : num_threads;
  for (size_t i = 0; i < busy.size(); ++i) {
    if (busy[i]->is(ProcessState::ready)) busy[i]->process->limit_threads(shares[i]);
  }
}

void ModelPool::admit_waiting(Slot& slot) {
  for (Lease* lease : slot.leases) {
    if (!lease->is_waiting()) continue;
    lease->state_ = Lease::State::admitted;
    lease->wake_();
  }
}

void ModelPool::refuse_waiting(Slot& slot, const std::string& refusal) {
  for (Lease* lease : slot.leases) {
    if (!lease->is_waiting() && lease->state_ != Lease::State::admitted) continue;
    lease->state_ = Lease::State::refused;
    lease->refusal_ = refusal;
    lease->wake_();
  }
}

}  // namespace moraine

#include "support/thread_ranks.h"

#include <algorithm>
#include <future>

namespace moraine::testing {
namespace {

// The transfers from one rank to another.
class Wire {
 public:
  Wire() { slots_.reserve(64); }

  int post(bool is_send, Channel channel, std::span<std::byte> memory) {
    const std::scoped_lock lock(mutex_);
    auto slot = std::ranges::find(slots_, State::free, &Slot::state);
    if (slot == slots_.end()) slot = slots_.emplace(slot);
    *slot = {State::waiting, is_send, channel, memory, ++num_posted_};

    Slot* partner = nullptr;
    for (Slot& other : slots_) {
      const bool fits = other.state == State::waiting && other.is_send != is_send && other.channel == channel;
      if (fits && (partner == nullptr || other.turn < partner->turn)) partner = &other;
    }
    if (partner != nullptr) is_send ? deliver(*slot, *partner) : deliver(*partner, *slot);
    return static_cast<int>(slot - slots_.begin());
  }

  std::optional<size_t> poll(int id) {
    const std::scoped_lock lock(mutex_);
    if (slots_[id].state != State::done) return std::nullopt;
    slots_[id].state = State::free;
    return slots_[id].memory.size();
  }

  void cancel(int id) {
    const std::scoped_lock lock(mutex_);
    slots_[id].state = State::free;
  }

 private:
  enum class State { free, waiting, done };

  struct Slot {
    State state = State::free;
    bool is_send = false;
    Channel channel{};
    std::span<std::byte> memory;
    int64_t turn = 0;
  };

  static void deliver(Slot& send, Slot& receive) {
    if (send.memory.size() > receive.memory.size()) throw Error("a message is larger than its room");
    std::ranges::copy(send.memory, receive.memory.begin());
    receive.memory = receive.memory.first(send.memory.size());
    send.state = receive.state = State::done;
  }

  std::mutex mutex_;
  std::vector<Slot> slots_;
  int64_t num_posted_ = 0;
};

// A send has an odd id.
class ThreadCommunicator final : public Communicator {
 public:
  ThreadCommunicator(int rank, int size, std::shared_ptr<std::vector<Wire>> wires)
      : Communicator(rank, size), wires_(std::move(wires)) {}

  Transfer send(int peer, Channel channel, Bytes message) override {
    const std::span memory(const_cast<std::byte*>(message.data()), message.size());
    return {peer, 2 * wire(rank(), peer).post(true, channel, memory) + 1};
  }
  Transfer receive(int peer, Channel channel, std::span<std::byte> room) override {
    return {peer, 2 * wire(peer, rank()).post(false, channel, room)};
  }
  std::optional<size_t> poll(Transfer transfer) override {
    return (transfer.id % 2 == 1 ? wire(rank(), transfer.peer) : wire(transfer.peer, rank()))
        .poll(transfer.id / 2);
  }
  void cancel(Transfer receipt) override { wire(receipt.peer, rank()).cancel(receipt.id / 2); }

 private:
  Wire& wire(int from, int to) const { return (*wires_)[from * size() + to]; }

  std::shared_ptr<std::vector<Wire>> wires_;
};

using Communicators = std::vector<std::unique_ptr<Communicator>>;

std::future<void> start_rank(const Communicators& all, int rank, std::function<void(Communicator&)> body) {
  return std::async(std::launch::async, [&all, rank, body = std::move(body)] {
    try {
      body(*all[rank]);
    } catch (const std::exception& error) {
      for (const auto& communicator : all) communicator->fail(error.what());
      throw;
    }
  });
}

class OneMachine : public World {
 public:
  explicit OneMachine(Communicator& communicator)
      : communicator_(communicator), machines_(Topology::in_runs(communicator.size(), communicator.size())) {}

  Communicator& communicator() override { return communicator_; }
  const Topology& machines() const override { return machines_; }
  int num_sharing_cores() const override { return communicator_.size(); }

 private:
  Communicator& communicator_;
  Topology machines_;
};

class WorldOfThreads final : public OneMachine {
 public:
  WorldOfThreads(Communicators all, const std::function<void(World&)>& follow)
      : OneMachine(*all[0]), all_(std::move(all)) {
    for (int rank = 1; rank < std::ssize(all_); ++rank) {
      workers_.push_back(start_rank(all_, rank, [follow](Communicator& communicator) {
        OneMachine world(communicator);
        follow(world);
      }));
    }
  }

  ~WorldOfThreads() override {
    if (communicator().has_failed()) {
      for (const auto& other : all_) other->fail(communicator().failure());
    }
    dismiss_workers(communicator());
  }

 private:
  Communicators all_;
  std::vector<std::future<void>> workers_;
};

}  // namespace

Communicators thread_communicators(int num_ranks) {
  const auto wires = std::make_shared<std::vector<Wire>>(num_ranks * num_ranks);
  Communicators all(num_ranks);
  for (int rank = 0; rank < num_ranks; ++rank) {
    all[rank] = std::make_unique<ThreadCommunicator>(rank, num_ranks, wires);
  }
  return all;
}

void on_ranks(int num_ranks, const std::function<void(Communicator&)>& body) {
  const Communicators all = thread_communicators(num_ranks);
  std::vector<std::future<void>> ranks(num_ranks);
  for (int rank = 0; rank < num_ranks; ++rank) ranks[rank] = start_rank(all, rank, body);
  for (std::future<void>& rank : ranks) rank.get();
}

std::shared_ptr<World> thread_world(int num_ranks, const std::function<void(World&)>& follow) {
  return std::make_shared<WorldOfThreads>(thread_communicators(num_ranks), follow);
}

}  // namespace moraine::testing

#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/pages.h"
#include "comm/ranks.h"
#include "comm/traffic.h"

namespace moraine {

// One message to each of some ranks and one from each of some others, again and again. All ranks make their
// rounds in the same order. An exchange allocates nothing.
class Round {
 public:
  struct Shape {
    const char* name;  // for the message when a wait fails
    std::vector<int> targets;
    std::vector<int> sources;
    int64_t max_bytes = 0;  // of a message that arrives
  };

  Round(const Ranks& ranks, Shape shape);
  virtual ~Round() = default;

  // Sends outgoing[i] to target i, and returns what each source sent. A caller that knows the sizes of those
  // gives them, on every rank or on none.
  virtual std::span<const Bytes> exchange(std::span<const Bytes> outgoing,
                                          std::span<const size_t> incoming_sizes = {}) = 0;

  // Between two exchanges, once the messages have been read.
  virtual void release() {}

  const Shape& shape() const { return shape_; }
  const Traffic& traffic() const { return traffic_; }

 protected:
  Communicator& communicator() const { return ranks_.communicator; }
  Channel channel() const { return channel_; }
  std::byte* room() const { return room_.data(); }

  void send(int target, Bytes message);
  void await_sends();

 private:
  const Ranks& ranks_;
  Shape shape_;
  Channel channel_;
  Pages room_;  // max_bytes for each source
  std::vector<Communicator::Transfer> sends_;
  Traffic traffic_;
};

// Each source has a fixed place, where a receive is posted ahead. A message's arrival is its only signal, so
// even an empty one is sent.
class PostedRound final : public Round {
 public:
  PostedRound(const Ranks& ranks, Shape shape);
  ~PostedRound() override;

  std::span<const Bytes> exchange(std::span<const Bytes> outgoing,
                                  std::span<const size_t> incoming_sizes = {}) override;
  void release() override;

 private:
  std::vector<Communicator::Transfer> receipts_;
  std::vector<Bytes> incoming_;
};

// Sizes go first, unless they are known; then the messages that are not empty, into one dense run.
class CountedRound final : public Round {
 public:
  CountedRound(const Ranks& ranks, Shape shape);

  std::span<const Bytes> exchange(std::span<const Bytes> outgoing,
                                  std::span<const size_t> incoming_sizes = {}) override;

 private:
  void exchange_sizes(std::span<const Bytes> outgoing);
  void await_all();

  std::vector<size_t> outgoing_sizes_;
  std::vector<size_t> incoming_sizes_;
  std::vector<Communicator::Transfer> receipts_;
  std::vector<Bytes> incoming_;
};

}  // namespace moraine

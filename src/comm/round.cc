#include "comm/round.h"

#include "base/numbers.h"

namespace moraine {
namespace {

Round::Shape with_aligned_places(Round::Shape shape) {
  constexpr int kCacheLineBytes = 64;
  shape.max_bytes = round_up(shape.max_bytes, kCacheLineBytes);
  return shape;
}

}  // namespace

Round::Round(const Ranks& ranks, Shape shape)
    : ranks_(ranks),
      shape_(with_aligned_places(std::move(shape))),
      channel_(ranks.communicator.new_channel()),
      room_(shape_.max_bytes * std::ssize(shape_.sources), shape_.name) {
  sends_.reserve(shape_.targets.size());
}

void Round::send(int target, Bytes message) {
  const int peer = shape_.targets[target];
  sends_.push_back(communicator().send(peer, channel_, message));
  ranks_.count_sent(peer, std::ssize(message), traffic_);
}

void Round::await_sends() {
  for (; !sends_.empty(); sends_.pop_back()) communicator().wait(sends_.back(), shape_.name);
}

PostedRound::PostedRound(const Ranks& ranks, Shape shape) : Round(ranks, std::move(shape)) {
  incoming_.resize(this->shape().sources.size());
  PostedRound::release();
}

PostedRound::~PostedRound() {
  for (const Communicator::Transfer receipt : receipts_) communicator().cancel(receipt);
}

std::span<const Bytes> PostedRound::exchange(std::span<const Bytes> outgoing,
                                             std::span<const size_t> /*incoming_sizes*/) {
  for (int target = 0; target < std::ssize(outgoing); ++target) send(target, outgoing[target]);
  for (; !receipts_.empty(); receipts_.pop_back()) {
    const size_t source = receipts_.size() - 1;
    incoming_[source] = {room() + source * shape().max_bytes,
                         communicator().wait(receipts_.back(), shape().name)};
  }
  await_sends();
  return incoming_;
}

void PostedRound::release() {
  const auto place_bytes = static_cast<size_t>(shape().max_bytes);
  for (size_t source = 0; source < shape().sources.size(); ++source) {
    receipts_.push_back(communicator().receive(shape().sources[source], channel(),
                                               {room() + source * place_bytes, place_bytes}));
  }
}

CountedRound::CountedRound(const Ranks& ranks, Shape shape)
    : Round(ranks, std::move(shape)),
      outgoing_sizes_(this->shape().targets.size()),
      incoming_sizes_(this->shape().sources.size()),
      incoming_(incoming_sizes_.size()) {
  receipts_.reserve(incoming_.size());
}

std::span<const Bytes> CountedRound::exchange(std::span<const Bytes> outgoing,
                                              std::span<const size_t> incoming_sizes) {
  if (incoming_sizes.empty()) {
    exchange_sizes(outgoing);
    incoming_sizes = incoming_sizes_;
  }
  std::byte* next = room();
  for (size_t source = 0; source < incoming_.size(); next += incoming_sizes[source++]) {
    const std::span place(next, incoming_sizes[source]);
    incoming_[source] = place;
    if (!place.empty()) {
      receipts_.push_back(communicator().receive(shape().sources[source], channel(), place));
    }
  }
  for (int target = 0; target < std::ssize(outgoing); ++target) {
    if (!outgoing[target].empty()) send(target, outgoing[target]);
  }
  await_all();
  return incoming_;
}

void CountedRound::exchange_sizes(std::span<const Bytes> outgoing) {
  for (size_t source = 0; source < incoming_sizes_.size(); ++source) {
    const std::span size(&incoming_sizes_[source], 1);
    receipts_.push_back(
        communicator().receive(shape().sources[source], channel(), std::as_writable_bytes(size)));
  }
  for (int target = 0; target < std::ssize(outgoing); ++target) {
    outgoing_sizes_[target] = outgoing[target].size();
    send(target, std::as_bytes(std::span(&outgoing_sizes_[target], 1)));
  }
  await_all();
}

void CountedRound::await_all() {
  for (; !receipts_.empty(); receipts_.pop_back()) communicator().wait(receipts_.back(), shape().name);
  await_sends();
}

}  // namespace moraine

#pragma once

#include <vector>

#include "comm/communicator.h"

namespace moraine {

// Holds one message until it has been delivered, so that its sender can listen meanwhile. A message may
// move only while its sender waits for something, so flush() goes before any long work.
class Outbox {
 public:
  Outbox(Communicator& communicator, int peer, Channel channel)
      : communicator_(communicator), peer_(peer), channel_(channel) {}

  // To be filled after flush(), and before post().
  std::vector<std::byte>& bytes() { return bytes_; }

  // On the channel for calls, it is what Communicator::receive_message() takes.
  void post() {
    length_ = bytes_.size();
    if (channel_ == Channel::calls) send(std::as_bytes(std::span(&length_, 1)));
    send(bytes_);
  }

  void flush() {
    for (const Communicator::Transfer transfer : transfers_) {
      communicator_.wait(transfer, "the delivery of a message");
    }
    transfers_.clear();
  }

 private:
  void send(Bytes part) { transfers_.push_back(communicator_.send(peer_, channel_, part)); }

  Communicator& communicator_;
  int peer_;
  Channel channel_;
  size_t length_ = 0;
  std::vector<std::byte> bytes_;
  std::vector<Communicator::Transfer> transfers_;
};

}  // namespace moraine

#pragma once

#include "base/numbers.h"
#include "comm/communicator.h"

namespace moraine {

// Some consecutive ranks, numbered from 0, as if there were no others. They fail with the whole.
class RankRange final : public Communicator {
 public:
  RankRange(Communicator& whole, Range ranks)
      : Communicator(whole.rank() - ranks.begin, ranks.size()), whole_(whole), first_(ranks.begin) {
    on_failure([this] { whole_.fail(failure()); });
  }

  Transfer send(int peer, Channel channel, Bytes message) override {
    return whole_.send(first_ + peer, channel, message);
  }
  Transfer receive(int peer, Channel channel, std::span<std::byte> room) override {
    return whole_.receive(first_ + peer, channel, room);
  }
  std::optional<size_t> poll(Transfer transfer) override {
    whole_.throw_if_failed();
    return whole_.poll(transfer);
  }
  void cancel(Transfer receipt) override { whole_.cancel(receipt); }

 private:
  Communicator& whole_;
  int first_;
};

}  // namespace moraine

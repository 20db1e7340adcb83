#pragma once

#include <memory>

#include "comm/communicator.h"

namespace moraine {

// MPI_COMM_WORLD. No other file knows MPI.
class MpiCommunicator final : public Communicator {
 public:
  // MPI_Init, which waits for all ranks without a deadline.
  static std::unique_ptr<MpiCommunicator> start();

  MpiCommunicator(int rank, int size);
  ~MpiCommunicator() override;

  Transfer send(int peer, Channel channel, Bytes message) override;
  Transfer receive(int peer, Channel channel, std::span<std::byte> room) override;
  std::optional<size_t> poll(Transfer transfer) override;
  void cancel(Transfer receipt) override;

  // Waits for all ranks without a deadline, and needs all other threads to be done.
  static void finalize();

 private:
  struct Requests;

  template <typename Post>
  Transfer post(int peer, const Post& post);

  std::mutex mutex_;
  std::unique_ptr<Requests> requests_;
};

}  // namespace moraine

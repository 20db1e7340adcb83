#pragma once

#include <poll.h>

#include <deque>
#include <map>

#include "base/descriptor.h"
#include "comm/communicator.h"

namespace moraine {

// A connection to each other rank. As in MPI, bytes move only during calls, and any call moves all that can.
class TcpCommunicator final : public Communicator {
 public:
  struct Connection {
    Descriptor socket;
    std::string host;  // for messages
  };

  // By rank, with none for this one.
  TcpCommunicator(int rank, std::vector<Connection> connections);

  Transfer send(int peer, Channel channel, Bytes message) override;
  Transfer receive(int peer, Channel channel, std::span<std::byte> room) override;
  std::optional<size_t> poll(Transfer transfer) override;
  void cancel(Transfer receipt) override;

  // Waits for all ranks to do the same, without a deadline. One that goes in any other way counts as lost.
  void finalize();

 private:
  // Messages are cut into frames, so that a heartbeat can overtake a long one.
  struct Header {
    enum class Kind : int32_t { part, last_part, goodbye };
    Kind kind = Kind::part;
    Channel channel{};
    uint32_t num_bytes = 0;
  };

  struct Frame {
    Header header;
    Bytes payload;
    int transfer_id = 0;
    size_t num_sent = 0;  // of header and payload
  };

  struct Receipt {
    int transfer_id = 0;
    std::span<std::byte> room;
  };

  struct Inbox {
    std::vector<std::byte> arriving;
    std::deque<std::vector<std::byte>> arrived;
    std::deque<Receipt> posted;
  };

  struct Peer {
    Descriptor socket;
    std::string host;
    std::deque<Frame> outgoing;
    std::map<Channel, Inbox> inboxes;
    Header incoming;
    size_t num_received = 0;  // of its header and payload
    bool has_left = false;
  };

  struct TransferState {
    size_t num_bytes = 0;
    bool has_ended = false;
  };

  int open_transfer(size_t num_bytes);
  void make_progress(std::chrono::milliseconds longest_wait);
  void write_to(int rank);
  void read_from(int rank);
  void match(int rank, Inbox& inbox);
  void lose(int rank);

  std::mutex mutex_;
  std::vector<Peer> peers_;
  std::vector<pollfd> events_;
  std::map<int, TransferState> transfers_;  // by id
  unsigned num_opened_ = 0;
};

}  // namespace moraine

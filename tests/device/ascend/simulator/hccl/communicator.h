#pragma once

#include <hccl/hccl.h>

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "device/ascend/simulator/runtime/context.h"
#include "device/ascend/simulator/runtime/failure.h"

namespace moraine::simulator {

// A rank's message, as a row of arrays that are read in the order in which they were written.
class Message {
 public:
  static constexpr int64_t kMostBytes = 512 << 20;

  explicit Message(std::byte* bytes) : bytes_(bytes) {}

  void put_bytes(std::span<const std::byte> bytes);
  std::span<const std::byte> take_bytes();

  template <class T>
  void put(const std::vector<T>& values) {
    put_bytes(std::as_bytes(std::span(values)));
  }
  template <class T>
  std::span<const T> take() {
    const auto bytes = take_bytes();
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }

 private:
  std::byte* bytes_;
  int64_t at_ = 0;
};

// One rank's end of a group. The ranks share a sparse file in memory, which they open through the root's
// entry in /proc: only its user can, and it is gone with the last of them, however they end.
class Communicator {
 public:
  static HcclRootInfo make_root();
  // Waits for the other ranks.
  Communicator(const HcclRootInfo& info, int rank, int size);

  // Fails unless it belongs to the calling thread's context.
  static std::shared_ptr<Communicator> of(HcclComm handle);
  static std::shared_ptr<Communicator> named(const std::string& name);

  const std::string& name() const { return name_; }
  int rank() const { return rank_; }
  int size() const { return size_; }
  const Dims& cards() const { return cards_; }
  int64_t buffer_bytes() const { return buffer_bytes_; }

  // MC2 must have its communicator to itself.
  void claim(bool for_mc2);

  // Every collective is this: each rank writes a message, and reads everyone's. They must agree on
  // `signature`. Returns false, after a short sleep, while a message is missing; it is then called again.
  bool exchange(const std::string& signature, const std::function<void(Message&)>& write,
                const std::function<void(std::vector<Message>&)>& read);

  void close() { is_open_ = false; }

  std::string last_dispatch;  // the settings that a combine must repeat

 private:
  struct Board;
  using Clock = std::chrono::steady_clock;

  Board& board() const;
  Message message_of(int rank) const;
  bool all_have_posted();
  void check_deadline() const;

  std::shared_ptr<Context> context_ = current_context();
  int rank_;
  int size_;
  std::string name_;
  int64_t buffer_bytes_;
  std::shared_ptr<std::byte> shared_;
  Dims cards_;
  std::optional<bool> is_for_mc2_;
  std::atomic<bool> is_open_ = true;
  uint32_t round_ = 0;
  std::optional<Clock::time_point> posted_at_;
};

}  // namespace moraine::simulator

#include "device/ascend/simulator/hccl/communicator.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <random>
#include <set>

#include "base/numbers.h"
#include "device/ascend/simulator/runtime/handles.h"
#include "device/ascend/simulator/runtime/settings.h"

namespace moraine::simulator {
namespace {

constexpr int kMostRanks = 64;
constexpr int64_t kBoardBytes = 64 << 10;

// A rank has two messages, so that it can post the next while a slower one reads the last.
constexpr int64_t file_bytes(int ranks) { return kBoardBytes + 2 * Message::kMostBytes * ranks; }

// What HcclRootInfo holds.
struct Root {
  pid_t process;
  int file;
  uint64_t token;

  std::string name() const { return join({"hccl-", token}); }
};

// Keeps the file open from HcclGetRootInfo until the group has met.
struct RootFile {
  int file;
  uint64_t token;

  RootFile(int file, uint64_t token) : file(file), token(token) {}
  ~RootFile() { ::close(file); }
};

std::shared_ptr<std::byte> map_group(const Root& root, int ranks) {
  const std::string path = join({"/proc/", root.process, "/fd/", root.file});
  char target[64] = {};
  const bool is_ours =
      readlink(path.c_str(), target, sizeof target - 1) > 0 && std::strstr(target, root.name().c_str());
  REQUIRE(is_ours,
          "rootInfo is not from HcclGetRootInfo of a live process on this machine, or has been used");
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  void* bytes = mmap(nullptr, file_bytes(ranks), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file, 0);
  ::close(file);
  REQUIRE_OR(HCCL_E_SYSCALL, bytes != MAP_FAILED, "cannot map ", path);
  return {static_cast<std::byte*>(bytes), [ranks](std::byte* start) { munmap(start, file_bytes(ranks)); }};
}

}  // namespace

void Message::put_bytes(std::span<const std::byte> bytes) {
  const int64_t size = std::ssize(bytes);
  if (at_ + 8 + size > kMostBytes) lacks("messages above 512 MiB");
  std::memcpy(bytes_ + at_, &size, 8);
  std::ranges::copy(bytes, bytes_ + at_ + 8);
  at_ += 8 + round_up(size, 8);
}

std::span<const std::byte> Message::take_bytes() {
  int64_t size = 0;
  std::memcpy(&size, bytes_ + at_, 8);
  return {bytes_ + std::exchange(at_, at_ + 8 + round_up(size, 8)) + 8, static_cast<size_t>(size)};
}

struct Communicator::Board {
  std::atomic<uint32_t> posts;  // by all ranks; waiting ranks sleep on it
  std::atomic<uint32_t> posts_by[kMostRanks];
};

HcclRootInfo Communicator::make_root() {
  current_context();
  std::random_device random;
  Root root{getpid(), -1, uint64_t{random()} << 32 | random()};
  root.file = memfd_create(root.name().c_str(), MFD_CLOEXEC);
  REQUIRE_OR(HCCL_E_SYSCALL, root.file >= 0 && ftruncate(root.file, file_bytes(kMostRanks)) == 0,
             "cannot make the group's file: ", std::strerror(errno));
  Handles<RootFile>::add(std::make_shared<RootFile>(root.file, root.token));
  HcclRootInfo info{};
  std::memcpy(info.internal, &root, sizeof root);
  return info;
}

Communicator::Communicator(const HcclRootInfo& info, int rank, int size)
    : rank_(rank), size_(size), buffer_bytes_(number_setting("HCCL_BUFFSIZE", 200) << 20) {
  REQUIRE(rank >= 0 && rank < size, "rank ", rank, " is not one of ", size);
  if (size > kMostRanks) lacks("groups of more than 64 ranks");
  Root root{};
  std::memcpy(&root, info.internal, sizeof root);
  name_ = root.name();
  shared_ = map_group(root, size);
  REQUIRE(board().posts_by[rank] == 0, "rank ", rank, " has joined already");

  const auto write = [&](Message& message) { message.put(Dims{context_->card}); };
  const auto read = [&](std::vector<Message>& messages) {
    for (Message& message : messages) cards_.push_back(message.take<int64_t>()[0]);
  };
  const std::string signature =
      join({"a group of ", size, " ", soc_name(), " with ", buffer_bytes_, " of buffer"});
  for (bool met = false; !met;) met = exchange(signature, write, read);
  if (root.process == getpid()) {
    // Ranks that are threads may get here together, and only one finds it.
    static std::mutex closing;
    const std::lock_guard lock(closing);
    const auto file = Handles<RootFile>::find([&](const RootFile& each) { return each.token == root.token; });
    if (file) Handles<RootFile>::remove(file.get(), "the root");
  }
  REQUIRE(std::set(cards_.begin(), cards_.end()).size() == cards_.size(), "ranks share a device: they have ",
          cards_);
}

std::shared_ptr<Communicator> Communicator::of(HcclComm handle) {
  auto communicator = Handles<Communicator>::get(handle, "the communicator");
  REQUIRE(communicator->context_ == current_context(), "the communicator is of another context");
  return communicator;
}

std::shared_ptr<Communicator> Communicator::named(const std::string& name) {
  const auto& context = current_context();
  auto communicator = Handles<Communicator>::find(
      [&](const Communicator& each) { return each.name_ == name && each.context_ == context; });
  REQUIRE(communicator, "this device has no communicator named '", name, "'");
  return communicator;
}

void Communicator::claim(bool for_mc2) {
  REQUIRE(is_for_mc2_.value_or(for_mc2) == for_mc2, "MC2's communicator must not be used for anything else");
  is_for_mc2_ = for_mc2;
}

Communicator::Board& Communicator::board() const { return *reinterpret_cast<Board*>(shared_.get()); }

Message Communicator::message_of(int rank) const {
  return Message(shared_.get() + file_bytes(rank) + round_ % 2 * Message::kMostBytes);
}

bool Communicator::all_have_posted() {
  const uint32_t wanted = (round_ + 1) * size_;
  const uint32_t posts = board().posts;
  if (posts >= wanted) return true;
  const timespec nap{0, 2'000'000};
  syscall(SYS_futex, &board().posts, FUTEX_WAIT, posts, &nap);
  return board().posts >= wanted;
}

// As with HCCL, a lost rank is noticed only by the time that passes. 0 is no limit.
void Communicator::check_deadline() const {
  const char* limit = round_ == 0 ? "HCCL_CONNECT_TIMEOUT" : "HCCL_EXEC_TIMEOUT";
  const std::chrono::seconds patience(number_setting(limit, round_ == 0 ? 120 : 1836));
  if (patience.count() == 0 || Clock::now() - *posted_at_ < patience) return;
  Dims missing;
  for (int rank = 0; rank < size_; ++rank) {
    if (board().posts_by[rank] <= round_) missing.push_back(rank);
  }
  fail(round_ == 0 ? int{HCCL_E_TIMEOUT} : ACL_ERROR_RT_FFTS_PLUS_TIMEOUT,
       {"the ranks ", missing, " did not take part within ", limit});
}

bool Communicator::exchange(const std::string& signature, const std::function<void(Message&)>& write,
                            const std::function<void(std::vector<Message>&)>& read) {
  REQUIRE(is_open_, "the communicator has been destroyed, or has failed before");
  try {
    if (!posted_at_) {
      Message message = message_of(rank_);
      message.put_bytes(std::as_bytes(std::span(signature)));
      write(message);
      posted_at_ = Clock::now();
      ++board().posts_by[rank_];
      if (++board().posts == (round_ + 1) * size_) syscall(SYS_futex, &board().posts, FUTEX_WAKE, INT_MAX);
    }
    if (!all_have_posted()) {
      check_deadline();
      return false;
    }
    std::vector<Message> messages;
    for (int rank = 0; rank < size_; ++rank) {
      const auto text = messages.emplace_back(message_of(rank)).take<char>();
      const std::string theirs(text.begin(), text.end());
      REQUIRE(theirs == signature, "rank ", rank_, " has ", signature, ", but rank ", rank, " has ", theirs);
    }
    read(messages);
  } catch (const Failure&) {
    close();
    throw;
  }
  posted_at_.reset();
  ++round_;
  return true;
}

}  // namespace moraine::simulator

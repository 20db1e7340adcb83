#include "comm/rendezvous.h"

#include <fmt/ranges.h>
#include <poll.h>

#include <array>
#include <cstdlib>
#include <thread>

#include "base/file.h"
#include "base/log.h"
#include "comm/handshake.h"

namespace moraine {
namespace {

// A caller that says nothing holds up the others for so long.
constexpr std::chrono::seconds kLongestGreeting{5};
constexpr std::chrono::milliseconds kRetryInterval{200};
constexpr const char* kAddressFlags =
    "--master-addr and --master-port, or --data-parallel-address and --data-parallel-rpc-port";

using Text = std::array<char, 160>;

Text to_text_field(std::string_view text) {
  Text field{};
  text.copy(field.data(), field.size() - 1);
  return field;
}

std::string cluster_key() {
  constexpr size_t kShortestKey = 16;
  const char* key = std::getenv(kClusterKeyVariable);
  if (key == nullptr || std::string_view(key).size() < kShortestKey) {
    throw Error(
        "whoever joins as a node sees the prompts, so set {} to the same secret of {} or more characters on "
        "every node; `openssl rand -hex 16` makes one",
        kClusterKeyVariable, kShortestKey);
  }
  return key;
}

// Ranks exchange structs as they lie in memory.
Digest digest_of_program() {
  const File program("/proc/self/exe");
  std::vector<std::byte> bytes(program.size());
  program.read(0, bytes);
  return Sha256().add(bytes).finish();
}

bool has_hung_up(const Descriptor& socket) {
  pollfd wanted{socket.get(), POLLRDHUP};
  return poll(&wanted, 1, 0) > 0;
}

}  // namespace

struct Rendezvous::Address {
  Text host{};
  int port = 0;
};

struct Rendezvous::Application {
  Digest program{};
  int world_size = 0;
  int rank = 0;
  int port = 0;  // on which it waits for the higher ranks
};

Rendezvous::Rendezvous(const ClusterNode& node)
    : node_(node), key_(cluster_key()), program_(digest_of_program()), sockets_(node.world_size) {
  if (node_.is_head()) {
    listener_.emplace(node_.head_host, node_.head_port, kAddressFlags);
    log_info("waiting for the other nodes on {}, port {}", node_.head_host, head_port());
    return;
  }
  try {
    apply_to_head();
  } catch (const Error& error) {
    throw Error("rank {} cannot join the head node at {}, port {}: {}", rank(), node_.head_host, head_port(),
                error.what());
  }
}

std::vector<Descriptor> Rendezvous::meet() {
  try {
    node_.is_head() ? gather_ranks() : connect_to_others();
  } catch (const Error& error) {
    throw Error("rank {} has not met the others: {}", rank(), error.what());
  }
  listener_.reset();
  return std::move(sockets_);
}

TcpStream Rendezvous::patient(Descriptor socket) const {
  const auto left = std::chrono::duration_cast<std::chrono::milliseconds>(deadline_ - Clock::now());
  return {std::move(socket), left, left};
}

void Rendezvous::apply_to_head() {
  TcpStream head = reach_head();
  listener_.emplace(local_host_of(head.socket()), 0, kAddressFlags);
  head.send(Application{program_, node_.world_size, rank(), listener_->port()});
  if (const auto objection = head.receive<Text>(); objection[0] != 0) throw Error("{}", objection.data());
  sockets_[0] = head.release();
}

TcpStream Rendezvous::reach_head() const {
  for (bool is_first_try = true;; is_first_try = false) {
    try {
      TcpStream head = patient(connect_tcp(node_.head_host, node_.head_port));
      greet_as_caller(head, key_);
      return head;
    } catch (const Refusal&) {
      throw;
    } catch (const Error& error) {
      if (Clock::now() > deadline_) throw;
      if (is_first_try) {
        log_info("waiting for the head node at {}, port {} ({})", node_.head_host, head_port(), error.what());
      }
      std::this_thread::sleep_for(kRetryInterval);
    }
  }
}

// Each rank calls the lower ones before it answers the higher ones, so that no two wait for each other.
void Rendezvous::connect_to_others() {
  std::vector<Address> addresses(node_.world_size);
  int peer = 0;
  try {
    TcpStream head = patient(std::move(sockets_[0]));
    head.receive_bytes(std::as_writable_bytes(std::span(addresses)));
    sockets_[0] = head.release();
    deadline_ = Clock::now() + kPatience;
    for (peer = 1; peer < rank(); ++peer) {
      TcpStream stream = patient(connect_tcp(addresses[peer].host.data(), addresses[peer].port));
      greet_as_caller(stream, key_);
      stream.send(rank());
      sockets_[peer] = stream.release();
    }
  } catch (const Error& error) {
    throw Error("rank {} at {}: {}", peer, peer == 0 ? node_.head_host : addresses[peer].host.data(),
                error.what());
  }
  accept_ranks([this](TcpStream& caller) {
    const int higher = caller.receive<int>();
    if (higher <= rank() || higher >= node_.world_size) throw Error("it is no rank of this deployment");
    sockets_[higher] = caller.release();
  });
}

void Rendezvous::gather_ranks() {
  std::vector<Address> addresses(node_.world_size);
  accept_ranks([&](TcpStream& caller) {
    const auto application = caller.receive<Application>();
    const std::string objection = objection_to(application);
    caller.send(to_text_field(objection));
    if (!objection.empty()) throw Error("{}", objection);
    addresses[application.rank] = {to_text_field(peer_host_of(caller.socket())), application.port};
    sockets_[application.rank] = caller.release();
  });
  deadline_ = Clock::now() + kPatience;
  for (Descriptor& socket : std::span(sockets_).subspan(1)) {
    TcpStream stream = patient(std::move(socket));
    stream.send_bytes(std::as_bytes(std::span(addresses)));
    socket = stream.release();
  }
}

std::string Rendezvous::objection_to(const Application& application) {
  if (application.program != program_) {
    return "the two run different builds of moraine; install the same package or binary on every node";
  }
  if (application.world_size != node_.world_size) {
    return fmt::format("-tp, -dp and -pp make {} ranks on the head node, and {} on the other",
                       node_.world_size, application.world_size);
  }
  const Descriptor& holder = sockets_.at(application.rank);
  if (application.rank == 0 || (holder && !has_hung_up(holder))) {
    return fmt::format("two nodes have rank {}; check --node-rank or --data-parallel-start-rank",
                       application.rank);
  }
  return {};
}

// Until all higher ranks are connected. A caller that will not do is turned away, and a node that is stopped
// meanwhile may come again, so a slip on one node never costs the others their start.
void Rendezvous::accept_ranks(const std::function<void(TcpStream&)>& admit) {
  while (true) {
    std::vector<int> missing;
    for (int peer = rank() + 1; peer < node_.world_size; ++peer) {
      if (!sockets_[peer] || has_hung_up(sockets_[peer])) missing.push_back(peer);
    }
    if (missing.empty()) return;
    if (Clock::now() > deadline_) {
      throw Error("ranks {} have not come within {} minutes", fmt::join(missing, ", "), kPatience.count());
    }
    if (!node_.is_head() && has_hung_up(sockets_[0])) throw Error("the head node has ended");
    if (!listener_->has_caller_within(kRetryInterval)) continue;

    TcpStream caller(listener_->accept().value(), kLongestGreeting, kLongestGreeting);
    std::string host = "a node";
    try {
      host = peer_host_of(caller.socket());
      greet_caller(caller, key_);
      admit(caller);
    } catch (const Error& error) {
      log_warning("{} is turned away: {}", host, error.what());
    }
  }
}

}  // namespace moraine

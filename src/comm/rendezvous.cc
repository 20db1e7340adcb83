#include "comm/rendezvous.h"

#include <fmt/ranges.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <algorithm>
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
constexpr std::chrono::minutes kPatienceOnceAllHaveCome{2};
constexpr std::chrono::milliseconds kRetryInterval{200};
constexpr const char* kAddressFlags =
    "--master-addr and --master-port, or --data-parallel-address and --data-parallel-rpc-port";

using Text = std::array<char, 160>;

Text to_text_field(std::string_view text) {
  Text field{};
  text.copy(field.data(), field.size() - 1);
  return field;
}

// Ranks exchange structs as they lie in memory.
Digest digest_of_program() {
  const File program("/proc/self/exe");
  std::vector<std::byte> bytes(program.size());
  program.read(0, bytes);
  return Sha256().add(bytes).finish();
}

bool has_event(const Descriptor& socket, short event, std::chrono::milliseconds within = {}) {
  pollfd wanted{socket.get(), event};
  return poll(&wanted, 1, static_cast<int>(within.count())) > 0;
}

bool has_hung_up(const Descriptor& socket) { return has_event(socket, POLLRDHUP); }

// A machine that loses power closes nothing. With this, its connection ends within half a minute.
void keep_alive(const Descriptor& socket) {
  for (const auto& [level, name, value] : {std::array<int, 3>{SOL_SOCKET, SO_KEEPALIVE, 1},
                                           {IPPROTO_TCP, TCP_KEEPIDLE, 10},
                                           {IPPROTO_TCP, TCP_KEEPINTVL, 5},
                                           {IPPROTO_TCP, TCP_KEEPCNT, 4}}) {
    setsockopt(socket.get(), level, name, &value, sizeof(value));
  }
}

}  // namespace

// The line end of a file that it came from is no part of it.
std::string cluster_key() {
  constexpr size_t kShortestKey = 16;
  const char* text = std::getenv(kClusterKeyVariable);
  std::string key = text == nullptr ? "" : text;
  key.erase(key.find_last_not_of(" \t\r\n") + 1);
  if (key.size() < kShortestKey) {
    throw Error(
        "whoever joins as a node sees the prompts, so set {} to the same secret of {} or more characters on "
        "every node; `openssl rand -hex 16` makes one",
        kClusterKeyVariable, kShortestKey);
  }
  return key;
}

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
    : node_(node), key_(cluster_key()), program_(digest_of_program()), connections_(node.world_size) {
  node_.is_head() ? listen_as_head() : apply_to_head();
}

std::vector<TcpCommunicator::Connection> Rendezvous::meet(std::function<void()> check) {
  check_ = std::move(check);
  try {
    node_.is_head() ? gather_ranks() : connect_to_others();
  } catch (const Error& error) {
    throw Error("rank {} has not met the others: {}", rank(), error.what());
  }
  listener_.reset();
  return std::move(connections_);
}

TcpStream Rendezvous::patient(Descriptor socket) const {
  const auto left = std::chrono::duration_cast<std::chrono::milliseconds>(deadline_ - Clock::now());
  return {std::move(socket), left, left};
}

void Rendezvous::keep(int rank, TcpStream& stream) {
  keep_alive(stream.socket());
  std::string host = peer_host_of(stream.socket());
  connections_.at(rank) = {stream.release(), std::move(host)};
}

void Rendezvous::apply_to_head() try {
  TcpStream head = reach_head();
  listener_.emplace(local_host_of(head.socket()), 0, kAddressFlags);
  head.send(Application{program_, node_.world_size, rank(), listener_->port()});
  if (const auto objection = head.receive<Text>(); objection[0] != 0) throw Error("{}", objection.data());
  keep(0, head);
  log_info("the head node has accepted this one, and decides the model and all settings");
} catch (const Error& error) {
  throw Error("rank {} cannot join the head node at {}, port {}: {}", rank(), node_.head_host, head_port(),
              error.what());
}

TcpStream Rendezvous::reach_head() const {
  for (bool is_first_try = true;; is_first_try = false) {
    check_();
    try {
      TcpStream head = patient(connect_tcp(node_.head_host, node_.head_port));
      greet_as_caller(head, key_);
      return head;
    } catch (const Refusal&) {
      throw;
    } catch (const Error& error) {
      if (Clock::now() > deadline_) throw Error("it has not answered within {} minutes", kPatience.count());
      if (is_first_try) {
        log_info("waiting for the head node at {}, port {} ({})", node_.head_host, head_port(), error.what());
      }
      std::this_thread::sleep_for(kRetryInterval);
    }
  }
}

std::vector<Rendezvous::Address> Rendezvous::await_addresses() {
  while (!has_event(socket_of(0), POLLIN, kRetryInterval) || has_hung_up(socket_of(0))) {
    if (Clock::now() > deadline_) throw Error("they have not all come within {} minutes", kPatience.count());
    has_hung_up(socket_of(0)) ? apply_to_head() : check_();
  }
  deadline_ = Clock::now() + kPatienceOnceAllHaveCome;
  std::vector<Address> addresses(node_.world_size);
  TcpStream head = patient(std::move(socket_of(0)));
  head.receive_bytes(std::as_writable_bytes(std::span(addresses)));
  socket_of(0) = head.release();
  return addresses;
}

// Each rank calls the lower ones before it answers the higher ones, so that no two wait for each other.
void Rendezvous::connect_to_others() {
  const std::vector<Address> addresses = await_addresses();
  for (int peer = 1; peer < rank(); ++peer) {
    const auto& [host, port] = addresses[peer];
    try {
      TcpStream stream = patient(connect_tcp(host.data(), port));
      greet_as_caller(stream, key_);
      stream.send(rank());
      keep(peer, stream);
    } catch (const Error& error) {
      throw Error("it cannot reach rank {} at {}, port {}: {}", peer, host.data(), port, error.what());
    }
  }
  accept_ranks([this](TcpStream& caller) {
    const int higher = caller.receive<int>();
    if (higher <= rank() || higher >= node_.world_size) throw Error("it is no rank of this deployment");
    keep(higher, caller);
  });
}

// Debian's /etc/hosts gives a machine's own name the address 127.0.1.1.
void Rendezvous::listen_as_head() {
  const std::string& name = node_.head_host;
  const std::string address = listener_.emplace(name, node_.head_port, kAddressFlags).host();
  if (name != address && name != "localhost" && (address.starts_with("127.") || address == "::1")) {
    throw Error(
        "{} means {} on this machine, which other nodes cannot reach; give the head node's IP address", name,
        address);
  }
  log_info("waiting for the other nodes on {}, port {}", address, head_port());
}

void Rendezvous::gather_ranks() {
  std::vector<Address> addresses(node_.world_size);
  accept_ranks([&](TcpStream& caller) {
    const auto application = caller.receive<Application>();
    const std::string objection = objection_to(application);
    caller.send(to_text_field(objection));
    if (!objection.empty()) throw Error("{}", objection);
    keep(application.rank, caller);
    const std::string& host = connections_[application.rank].host;
    addresses[application.rank] = {to_text_field(host), application.port};
    if (std::ranges::count(node_.ranks, application.rank) == 0) {
      log_info("rank {} has come from {}", application.rank, host);
    }
  });
  deadline_ = Clock::now() + kPatienceOnceAllHaveCome;
  for (int peer = 1; peer < node_.world_size; ++peer) {
    TcpStream stream = patient(std::move(socket_of(peer)));
    stream.send_bytes(std::as_bytes(std::span(addresses)));
    socket_of(peer) = stream.release();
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
  const Descriptor& holder = socket_of(application.rank);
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
      if (!socket_of(peer) || has_hung_up(socket_of(peer))) missing.push_back(peer);
    }
    if (missing.empty()) return;
    if (Clock::now() > deadline_) throw Error("ranks {} have not come in time", fmt::join(missing, ", "));
    check_();
    if (!node_.is_head() && has_hung_up(socket_of(0))) throw Error("the head node has ended");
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

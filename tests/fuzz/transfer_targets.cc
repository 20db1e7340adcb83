// What other machines say: either end of the connection that moves a prompt's blocks, and a caller that would
// join as a rank. The input comes from this process, over the loopback.
#include <arpa/inet.h>
#include <sys/socket.h>

#include <array>
#include <numeric>

#include "comm/handshake.h"
#include "support/generate.h"
#include "support/paths.h"
#include "targets.h"
#include "transfer/consumer.h"
#include "transfer/producer.h"

namespace moraine::fuzz {
namespace {

constexpr int kBlockSize = 4;
constexpr int kCachedBlocks = 4;

// Its cache holds one prompt.
Engine exchanging_engine() {
  return {open_checkpoint(testing::fixture("models/qwen3")),
          {.device = {.threads = 1},
           .cache = {.block_size = kBlockSize, .num_blocks = kCachedBlocks, .enable_kv_transfer = true}}};
}

Request prompt_from(Token first) {
  Request request{.prompt = std::vector<Token>(kBlockSize * (kCachedBlocks - 1) + 1),
                  .sampling = {.temperature = 0},
                  .max_tokens = 1,
                  .logprobs = 0};
  std::iota(request.prompt.begin(), request.prompt.end(), first);
  return request;
}

// Says all of `words`, and returns what the other end says before it hangs up.
std::string converse(const Descriptor& socket, std::string_view words) {
  send(socket.get(), words.data(), words.size(), MSG_NOSIGNAL);
  shutdown(socket.get(), SHUT_WR);
  std::string heard;
  std::array<char, 4096> piece;
  for (ssize_t count = 0; (count = TEMP_FAILURE_RETRY(read(socket.get(), piece.data(), piece.size()))) > 0;) {
    heard.append(piece.data(), count);
  }
  return heard;
}

struct Prefiller {
  Prefiller() { testing::generate(engine, prompt_from(1)); }

  // An order whose number begins with T gets the true ticket.
  std::string answer(std::string order) const {
    constexpr size_t kNumberAt = offsetof(transfer::Order, number);
    if (order.size() > kNumberAt && order[kNumberAt] == 'T') {
      order.replace(kNumberAt, ticket.number.size(), ticket.number.data(), ticket.number.size());
    }
    const Descriptor socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const sockaddr_in address{AF_INET, htons(ticket.port), {htonl(INADDR_LOOPBACK)}};
    require(connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0,
            "the producer still listens");
    return converse(socket, order);
  }

  Engine engine = exchanging_engine();
  transfer::Producer producer{engine, {.offer_lifetime = std::chrono::days(365)}};
  transfer::Ticket ticket = producer.offer({prompt_from(1)});
};

// Never destroyed, as its threads would outlive the logger.
const Prefiller& prefiller() {
  static const Prefiller* const kept = new Prefiller;
  return *kept;
}

Seeds order_seeds() {
  const transfer::Order order{.number = {'T'}};
  const std::string start(reinterpret_cast<const char*>(&order), sizeof order);
  return {start + "a\1\1\1a", start + "wwa" + std::string{1, 0, 1} + "wa"};
}

void run_producer(std::string_view input) {
  constexpr size_t kRefusalBytes = sizeof(transfer::Hello) + sizeof(CacheFormat) + sizeof(transfer::Tag);
  if (prefiller().answer(std::string(input)).size() <= kRefusalBytes) throw Error("it was refused");
  require(input[offsetof(transfer::Order, number)] == 'T', "only a ticket gets anything");
}

void run_consumer(std::string_view input) {
  static Engine* const engine = new Engine(exchanging_engine());
  static const TcpListener listener("127.0.0.1", 0, "the fuzzer");
  static const Output bystander = testing::generate(*engine, prompt_from(100));
  Request request = prompt_from(1);
  {
    const std::jthread producer([input] { converse(listener.accept().value(), input); });
    transfer::Consumer(*engine, {}).fetch({"127.0.0.1", listener.port()}, 0, {&request, 1});
  }
  testing::generate(*engine, request);
  // This also evicts what was fetched.
  require(testing::generate(*engine, prompt_from(100)).logprobs == bystander.logprobs,
          "a producer's blocks harm no other prompt");
}

Seeds handshake_seeds() {
  return {std::string("moraine ranks 1") + '\0' + std::string(2 * sizeof(Digest), 'x')};
}

void run_handshake(std::string_view input) {
  std::array<int, 2> ends{};
  require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0, "there are descriptors left");
  const std::jthread caller([&] { converse(Descriptor(ends[0]), input); });
  TcpStream stream(Descriptor{ends[1]}, std::chrono::minutes(1), std::chrono::minutes(1));
  try {
    greet_caller(stream, "a key that no input knows");
  } catch (const Refusal&) {
    return;
  }
  require(false, "nobody joins without the key");
}

}  // namespace

const Target handshake_target{"handshake", run_handshake, handshake_seeds};
const Target producer_target{"producer", run_producer, order_seeds};
const Target consumer_target{"consumer", run_consumer,
                             [] { return Seeds{prefiller().answer(order_seeds()[0])}; }};

}  // namespace moraine::fuzz

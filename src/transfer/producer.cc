#include "transfer/producer.h"

#include <openssl/crypto.h>

#include <algorithm>
#include <random>

#include "base/error.h"
#include "base/log.h"

namespace moraine::transfer {
namespace {

constexpr int kMostConsumersAtOnce = 32;
constexpr size_t kMostOffers = 4096;
constexpr int64_t kMostOfferedTokens = 16 << 20;

// Each export waits for the end of a step, and a producer's steps are long.
constexpr int64_t kExportedBytes = 256 << 20;

TicketNumber draw_number() {
  std::random_device random;
  TicketNumber number;
  std::ranges::generate(number, [&] { return kTicketDigits[random() % kTicketDigits.size()]; });
  return number;
}

int64_t count_tokens(std::span<const Request> prompts) {
  int64_t count = 0;
  for (const Request& request : prompts) count += std::ssize(request.prompt);
  return count;
}

}  // namespace

Request prompt_of(const Request& request) {
  Request bare{.prompt = request.prompt, .cache_salt = request.cache_salt, .lora_id = request.lora_id};
  for (const auto& [first_token, image] : request.images) {
    bare.images.push_back({first_token, std::make_shared<Image>(Image{.digest = image->digest})});
  }
  return bare;
}

Producer::Producer(Engine& engine, Options options)
    : engine_(engine),
      options_(std::move(options)),
      listener_(options_.host, options_.port, "kv_ip and kv_port in --kv-transfer-config") {
  for (int i = 0; i < kMostConsumersAtOnce; ++i) {
    threads_.emplace_back([this](const std::stop_token& stop) { serve(stop); });
  }
  log_info("consumers fetch the cache from {}, port {}", options_.host, listener_.port());
}

Producer::~Producer() {
  for (std::jthread& thread : threads_) thread.request_stop();
  listener_.close();
}

Ticket Producer::offer(std::vector<Request> prompts) {
  const TicketNumber number = draw_number();
  const std::scoped_lock lock(mutex_);
  drop_old_offers();
  num_offered_tokens_ += count_tokens(prompts);
  offers_.push_back({number, Clock::now() + options_.offer_lifetime, std::move(prompts)});
  return {options_.host, listener_.port(), number};
}

void Producer::drop_old_offers() {
  for (; !offers_.empty(); offers_.pop_front()) {
    const bool has_room = offers_.size() < kMostOffers && num_offered_tokens_ < kMostOfferedTokens;
    if (has_room && offers_.front().ends_at > Clock::now()) return;
    num_offered_tokens_ -= count_tokens(offers_.front().prompts);
  }
}

std::optional<Request> Producer::find(const Order& order) {
  const std::scoped_lock lock(mutex_);
  const auto offer = std::ranges::find_if(offers_, [&](const Offer& one) {
    return CRYPTO_memcmp(one.number.data(), order.number.data(), order.number.size()) == 0;
  });
  if (offer == offers_.end() || offer->ends_at <= Clock::now() || order.prompt >= offer->prompts.size()) {
    return std::nullopt;
  }
  return offer->prompts[order.prompt];
}

// What goes wrong is the consumer's to report, which knows the request.
void Producer::serve(const std::stop_token& stop) {
  while (std::optional<Descriptor> socket = listener_.accept()) {
    try {
      Link link(*std::move(socket), options_, stop);
      answer(link);
    } catch (const std::exception& error) {
      log_info("a consumer was not served: {}", error.what());
    }
  }
}

void Producer::answer(Link& link) {
  const auto order = link.receive<Order>();
  link.send(kHello);
  if (order.hello != kHello) return;
  link.send(engine_.cache_format());
  const std::optional<Request> request = find(order);
  if (!request) return link.send(Tag::unknown);

  const Prefix prefix = link.meanwhile([&] { return engine_.find_prefix(*request); });
  link.send(Tag::prefix);
  link.send(PrefixHeader{prefix.num_tokens, prefix.content});

  if (link.receive_tag() != Tag::wanted) return;
  std::vector<std::byte> is_wanted(prefix.blocks.size());
  link.receive_bytes(is_wanted);
  std::vector<Prefix::Block> wanted;
  for (size_t i = 0; i < is_wanted.size(); ++i) {
    if (is_wanted[i] != std::byte{0}) wanted.push_back(prefix.blocks[i]);
  }
  send_blocks(link, prefix.replica, wanted);
}

void Producer::send_blocks(Link& link, int replica, std::span<const Prefix::Block> blocks) {
  while (!room_for_exports_.try_acquire_for(link.beat_interval())) link.send(Tag::wait);
  const auto leave = [](auto* room) { room->release(); };
  const std::unique_ptr<decltype(room_for_exports_), decltype(leave)> room(&room_for_exports_);

  std::deque<WholeBlock> exported;
  for (std::span unexported = blocks; !blocks.empty();) {
    const size_t count = take_piece(blocks, kPieceBytes).size();
    while (exported.size() < count) {
      const std::span batch = take_piece(unexported, kExportedBytes);
      std::vector contents = link.meanwhile([&] { return engine_.export_blocks(replica, batch); });
      if (contents.size() < batch.size()) return link.send(Tag::evicted);
      std::ranges::move(contents, std::back_inserter(exported));
    }
    link.send(Tag::piece);
    for (size_t i = 0; i < count; ++i, exported.pop_front()) {
      link.send_bytes(exported.front());
      num_sent_bytes_ += std::ssize(exported.front());
    }
    if (link.receive_tag() != Tag::wanted) return;
  }
}

}  // namespace moraine::transfer

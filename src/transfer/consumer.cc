#include "transfer/consumer.h"

#include <fmt/format.h>

#include "base/error.h"
#include "transfer/allowed_hosts.h"

namespace moraine::transfer {
namespace {

void expect(Link& link, Tag expected) {
  const Tag tag = link.receive_tag();
  if (tag == expected) return;
  if (tag == Tag::unknown) throw Error("it does not know the request, or no longer");
  if (tag == Tag::evicted) throw Error("it has evicted the prompt; give it a larger cache");
  throw Error("it has broken the protocol");
}

void require_same_terms(const CacheFormat& own, const CacheFormat& other) {
  for (size_t term = 0; term < kCacheTerms.size(); ++term) {
    if (own.terms[term] != other.terms[term]) throw Error("it has another {}", kCacheTerms[term]);
  }
}

}  // namespace

bool Consumer::allows(const Ticket& ticket) const {
  return is_allowed(ticket.host, options_.allowed_producers);
}

void Consumer::fetch(const Ticket& ticket, int prompt, std::span<Request> choices) try {
  if (!allows(ticket)) throw Error("it is not allowed");
  require_not_resting(ticket);
  try {
    Link link = Link::connect(ticket.host, ticket.port, options_);
    link.send(Order{.number = ticket.number, .prompt = static_cast<uint32_t>(prompt)});
    fetch_from(link, choices);
  } catch (const Silence&) {
    let_rest(ticket);
    throw;
  }
} catch (const Error& error) {
  ++num_failures_;
  throw Error("cannot fetch the cache from the producer at {}, port {}: {}", ticket.host, ticket.port,
              error.what());
}

void Consumer::require_not_resting(const Ticket& ticket) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(resting_until_, [now = Clock::now()](const auto& entry) { return entry.second <= now; });
  if (resting_until_.contains({ticket.host, ticket.port})) throw Error("it was silent a moment ago");
}

void Consumer::let_rest(const Ticket& ticket) {
  const std::scoped_lock lock(mutex_);
  resting_until_[{ticket.host, ticket.port}] = Clock::now() + options_.rest_after_silence;
}

void Consumer::fetch_from(Link& link, std::span<Request> choices) {
  if (link.receive<Hello>() != kHello) throw Error("it is no moraine of this version");
  const auto format = link.receive<CacheFormat>();
  require_same_terms(engine_.cache_format(), format);
  expect(link, Tag::prefix);
  const auto header = link.receive<PrefixHeader>();
  const bool has_a_block = std::ssize(choices.front().prompt) > engine_.limits().block_size;
  if (header.num_tokens == 0 && has_a_block) throw Error("it has evicted the prompt; give it a larger cache");

  if (format.arithmetic != engine_.cache_format().arithmetic) {
    for (Request& choice : choices) {
      choice.cache_salt.insert(0, fmt::format("{:02x}/", fmt::join(format.arithmetic, "")));
    }
  }
  const auto plan = [&] { return engine_.plan_prefix(choices.front(), header.num_tokens); };
  const std::optional<Prefix> prefix = link.meanwhile(plan);
  if (!prefix || prefix->content != header.content) {
    throw Error("it has computed another prompt, or with another adapter");
  }

  std::vector<std::byte> is_wanted;
  std::vector<Prefix::Block> wanted;
  for (const Prefix::Block& block : prefix->blocks) {
    is_wanted.push_back(block.is_there ? std::byte{0} : std::byte{1});
    if (!block.is_there) wanted.push_back(block);
  }
  link.send(Tag::wanted);
  link.send_bytes(is_wanted);
  receive_blocks(link, prefix->replica, wanted);
}

void Consumer::receive_blocks(Link& link, int replica, std::span<const Prefix::Block> blocks) {
  while (!blocks.empty()) {
    const std::span piece = take_piece(blocks, kPieceBytes);
    expect(link, Tag::piece);
    std::vector<WholeBlock> contents;
    for (const Prefix::Block& block : piece) {
      link.receive_bytes(contents.emplace_back(block.num_bytes));
      num_received_bytes_ += block.num_bytes;
    }
    link.meanwhile([&] { engine_.import_blocks(replica, piece, contents); });
    link.send(Tag::wanted);
  }
}

}  // namespace moraine::transfer

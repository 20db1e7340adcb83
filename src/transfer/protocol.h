#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "engine/cache/kv_transfer.h"

// One connection moves one prompt. No message has a length in it, so neither end can make the other allocate.
//
//   consumer: an Order
//   producer: Hello and its CacheFormat; then `prefix` and a PrefixHeader, or `unknown`
//   consumer: `wanted` and a byte for each block of the Prefix, 1 for those that it lacks
//   producer: for each piece of those, `piece` and its bytes, or `evicted`
//   consumer: `wanted`, once it has taken the piece in
//
// Before any tag, an end that waits for its engine sends `wait` now and then.
namespace moraine::transfer {

using Hello = std::array<char, 16>;
inline constexpr Hello kHello = {'m', 'o', 'r', 'a', 'i', 'n', 'e', ' ',
                                 'c', 'a', 'c', 'h', 'e', ' ', '1', '\n'};

// Hexadecimal digits that cannot be guessed. They are all that a consumer has to show.
using TicketNumber = std::array<char, 32>;
inline constexpr std::string_view kTicketDigits = "0123456789abcdef";

// Where the prompts of one request can be fetched.
struct Ticket {
  std::string host;
  int port = 0;
  TicketNumber number{};
};

struct Order {
  Hello hello = kHello;
  TicketNumber number{};
  uint32_t prompt = 0;
};

enum class Tag : char { wait = 'w', prefix = 'p', wanted = 'a', piece = 'b', unknown = 'u', evicted = 'e' };

struct PrefixHeader {
  int32_t num_tokens = 0;
  Digest content{};
};

// A consumer's streams stand still while it takes one in.
inline constexpr int64_t kPieceBytes = 32 << 20;

// Takes as many off the front of `blocks` as make about so many bytes, and at least one.
inline std::span<const Prefix::Block> take_piece(std::span<const Prefix::Block>& blocks, int64_t num_bytes) {
  size_t count = 0;
  while (count < blocks.size() && num_bytes > 0) num_bytes -= blocks[count++].num_bytes;
  return std::exchange(blocks, blocks.subspan(count)).first(count);
}

}  // namespace moraine::transfer

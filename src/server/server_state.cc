#include "server/server_state.h"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "api/reply.h"
#include "base/numbers.h"

namespace moraine {
namespace {

Wire::Awaitable<void> as_coroutine(const std::function<void()>& work) { co_return work(); }

[[noreturn]] void refuse_for_now(std::string_view cause) {
  throw RequestError(
      {.status = 429, .message = fmt::format("{}; try again", cause), .code = "rate_limit_exceeded"});
}

}  // namespace

Wire::Awaitable<void> run_on(boost::asio::thread_pool& pool, const std::function<void()>& work) {
  co_await boost::asio::co_spawn(pool, as_coroutine(work), boost::asio::use_awaitable);
}

void refuse_as_full(const ServerOptions& options) {
  refuse_for_now(
      fmt::format("the queue is full, at {} requests (--max-num-queued-reqs)", options.max_num_queued_reqs));
}

// Large bodies get only half of the room, so that they keep no ordinary request out.
void HeldBody::grow_to(size_t num_bytes) {
  constexpr size_t kOrdinaryBytes = 1 << 20;
  server_.num_held_bytes += num_bytes - std::exchange(num_bytes_, num_bytes);
  const size_t room = server_.options.max_held_bytes / (num_bytes > kOrdinaryBytes ? 2 : 1);
  if (server_.num_held_bytes <= room) return;
  refuse_for_now(fmt::format("the bodies that are coming in pass {} together", format_bytes(room)));
}

}  // namespace moraine

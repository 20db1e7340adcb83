// Times a dispatch and its combine, with no experts in between, and prints a line of JSON for each case.
// bench/dispatch.py starts it under mpirun:  dispatch_bench RANKS_PER_NODE REPEATS METHOD,... TOKENS,...
#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <sstream>

#include "comm/world.h"
#include "moe/dispatchers.h"

namespace moraine {
namespace {

// Qwen3-30B-A3B's, with rows that travel as int8.
constexpr int kNumExperts = 128;
constexpr int kTopK = 8;
constexpr int kWidth = 2048;
constexpr int kRowBytes = kWidth + 4;

struct Measurement {
  double seconds = 0;  // the median of the repeats
  Traffic traffic;     // of all repeats
};

std::vector<std::string> split_at_commas(const std::string& list) {
  std::vector<std::string> words;
  std::istringstream stream(list);
  for (std::string word; std::getline(stream, word, ',');) words.push_back(word);
  return words;
}

Measurement measure(Dispatcher& dispatcher, const Ranks& ranks, int num_tokens, int repeats) {
  std::mt19937 random(ranks.rank());
  std::vector<int> experts(kNumExperts);
  std::iota(experts.begin(), experts.end(), 0);
  std::vector<Choice> routes(num_tokens * kTopK);
  const std::vector<std::byte> rows(num_tokens * kRowBytes);
  const std::vector<float> partial(kWidth, 1);
  std::vector<float> sums(num_tokens * kWidth);

  const Traffic before = dispatcher.traffic();
  std::vector<double> seconds;
  for (int repeat = 0; repeat < repeats; ++repeat) {
    std::array<int, kTopK> chosen{};
    for (int token = 0; token < num_tokens; ++token) {
      std::ranges::sample(experts, chosen.begin(), kTopK, random);
      for (int k = 0; k < kTopK; ++k) routes[token * kTopK + k] = {chosen[k], 1};
    }
    const auto start = std::chrono::steady_clock::now();
    dispatcher.combine(
        dispatcher.dispatch({num_tokens, {routes.data(), kTopK}, {rows.data(), kRowBytes}, kRowBytes}),
        {partial.data(), 0}, {sums.data(), kWidth});
    seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(seconds);
  const Traffic after = dispatcher.traffic();
  return {seconds[seconds.size() / 2],
          {after.intra_node - before.intra_node, after.inter_node - before.inter_node}};
}

// On rank 0: the slowest rank's time, and the bytes of all.
Measurement over_all_ranks(Communicator& communicator, Measurement own) {
  if (communicator.rank() != 0) {
    communicator.send_message(std::array{0}, std::as_bytes(std::span(&own, 1)));
    return own;
  }
  std::vector<std::byte> message;
  for (int rank = 1; rank < communicator.size(); ++rank) {
    communicator.receive_message(rank, message);
    const auto* other = reinterpret_cast<const Measurement*>(message.data());
    own.seconds = std::max(own.seconds, other->seconds);
    own.traffic += other->traffic;
  }
  return own;
}

void run(const std::vector<std::string>& arguments) {
  const std::optional<Launch> launch = find_launch();
  if (!launch || arguments.size() != 4) throw Error("run bench/dispatch.py");
  const auto world =
      launch->rank == 0 ? lead_ranks(launch->size, std::chrono::seconds(60)) : join_rank_zero();
  Communicator& communicator = world->communicator();
  const Ranks ranks{
      communicator, {1, launch->size, true}, Topology::in_runs(launch->size, std::stoi(arguments[0]))};
  const int repeats = std::stoi(arguments[1]);

  for (const std::string& count : split_at_commas(arguments[3])) {
    const int num_tokens = std::stoi(count);
    const Dispatchers dispatchers(ranks, {kNumExperts, kTopK, kWidth, num_tokens}, num_tokens);
    for (const std::string& name : split_at_commas(arguments[2])) {
      const auto method = std::ranges::find(kDispatchMethodNames, name) - kDispatchMethodNames.begin();
      if (method == std::ssize(kDispatchMethodNames)) throw Error("there is no dispatcher {}", name);
      const Measurement all = over_all_ranks(
          communicator,
          measure(dispatchers[static_cast<DispatchMethod>(method)], ranks, num_tokens, repeats));
      if (launch->rank != 0) continue;
      fmt::print(R"({{"method": "{}", "tokens": {}, "seconds": {}, "intra_node": {}, "inter_node": {}}}{})",
                 name, num_tokens, all.seconds, all.traffic.intra_node / repeats,
                 all.traffic.inter_node / repeats, '\n');
    }
  }
  std::vector<std::byte> dismissal;
  if (launch->rank != 0) communicator.receive_message(0, dismissal);
}

}  // namespace
}  // namespace moraine

int main(int argc, char** argv) {
  try {
    moraine::run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}

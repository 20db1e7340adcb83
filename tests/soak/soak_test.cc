#include <fmt/core.h>
#include <gmock/gmock.h>
#include <sys/prctl.h>

#include <csignal>
#include <deque>
#include <latch>

#include "base/numbers.h"
#include "cli/program.h"
#include "soak/footprint.h"
#include "soak/traffic.h"
#include "soak/transcript.h"
#include "support/polling.h"
#include "support/processes.h"
#include "support/sanitizers.h"

// The binary under the load of many clients, round after round. `--rounds N` and `--seed N` make a long soak.
namespace moraine::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;

constexpr int kNumClients = 200;
constexpr int kCacheTokens = 1024;  // where the clients together want some 30,000

// For each rank, after the first half of the rounds. A thread's heap keeps the most that it ever held, and a
// buffer the pages of its largest step, so a round that happens to be busier adds a megabyte or so.
constexpr int64_t kMemoryNoise = 3 << 20;

constexpr bool kMemoryIsTelling = !kIsSanitized;  // a sanitizer keeps what is freed, and its own history

int num_rounds = kMemoryIsTelling ? 3 : 1;
int soak_seed = 1;

class RunningServer {
 public:
  RunningServer(const char* model, const std::string& flags, const std::vector<std::string>& launcher = {})
      : program_(command(model, flags), "", -1, launcher), port_(port_of(program_)) {
    // Its answer and then its hang-up show that all has started, and that this descriptor is free again.
    HttpClient first(port_);
    first.send_request("/health", "", "Connection: close\r\n");
    first.receive_until_closed();
    idle_ = footprint();
  }

  int port() const { return port_; }
  Footprint footprint() const { return footprint_of(program_.pid()); }
  double metric(const std::string& name, std::string_view label = {}) const {
    return read_metric(port_, "vllm:" + name, label);
  }

  HttpResponse answer(const ApiRequest& request) const {
    return HttpClient(port_).request(request.path, request.body);
  }

  int num_open_requests() const {
    return static_cast<int>(metric("num_requests_waiting") + metric("num_requests_running"));
  }

  // Once the clients have gone, it has the descriptors that it had before them, and no block in use.
  void expect_rest() const {
    wait_until([&] { return footprint().num_descriptors <= idle_.num_descriptors; });
    wait_until([&] { return num_open_requests() == 0; });
    EXPECT_EQ(metric("kv_cache_usage_perc"), 0);
    EXPECT_EQ(footprint().num_threads, idle_.num_threads);
  }

  void expect_clean_exit() {
    program_.signal(SIGTERM);
    const Outcome outcome = program_.wait();
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.err, ::testing::Not(::testing::ContainsRegex("error|ERROR")));
  }

 private:
  static std::vector<std::string> command(const char* model, const std::string& flags) {
    std::vector<std::string> words = {"serve", fixture(model), "--port", "0", "--served-model-name", "tiny"};
    std::istringstream stream(flags);
    for (std::string word; stream >> word;) words.push_back(word);
    return words;
  }

  Program program_;
  int port_;
  Footprint idle_;
};

::testing::AssertionResult is_flat(const Footprint& before, const Footprint& after, int num_ranks = 1) {
  const int64_t growth = after.resident_bytes - before.resident_bytes;
  if (growth <= num_ranks * kMemoryNoise) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "memory grew by " << format_bytes(growth);
}

struct Visit {
  enum class Leaves { at_the_end, in_its_upload, at_once, after_the_head, after_a_chunk };

  ApiRequest request;
  Leaves leaves = Leaves::at_the_end;
  const Transcript* expected = nullptr;
};

void pay(const Visit& visit, HttpClient& client) {
  using enum Visit::Leaves;
  const auto& [path, body, streams] = visit.request;
  if (visit.leaves == in_its_upload) {
    client.begin_upload(path, body);
    return client.send(body.substr(0, body.size() / 2));
  }
  client.send_request(path, body);
  if (visit.leaves == at_the_end) {
    EXPECT_EQ(transcript_of(client.receive()), *visit.expected) << path << " " << body;
  } else if (streams && visit.leaves != at_once) {
    EXPECT_EQ(client.receive_head().status, 200);
    if (visit.leaves == after_a_chunk) client.receive_chunk();
  } else if (visit.leaves != at_once) {
    std::this_thread::sleep_for(100ms);  // a whole reply shows no sign of how far it is
  }
}

void pay_all_at_once(const std::vector<Visit>& visits, int port) {
  std::latch all_ready(std::ssize(visits));
  std::vector<std::jthread> clients;
  clients.reserve(visits.size());
  for (const Visit& visit : visits) {
    clients.emplace_back([&] {
      all_ready.arrive_and_wait();
      try {
        HttpClient client(port);
        pay(visit, client);
      } catch (const std::exception& error) {
        ADD_FAILURE() << error.what() << ", for " << visit.request.body;
      }
    });
  }
}

struct Deployment {
  const char* name;
  const char* model;
  const char* drafter;
  int tensor_ranks;
  int groups;

  std::string layout() const {
    return fmt::format("-tp {} -dp {} {}", tensor_ranks, groups,
                       groups > 1 ? "--enable-expert-parallel --threads 1 --rank-timeout 60" : "--threads 2");
  }
};

class Soak : public ::testing::TestWithParam<Deployment> {
 protected:
  void run_round() {
    const std::vector<ApiRequest> requests = random_requests_.one_of_each();
    std::vector<Transcript> alone;
    alone.reserve(requests.size());
    for (const ApiRequest& request : requests) {
      const HttpResponse response = quiet_.answer(request);
      ASSERT_EQ(response.status, 200) << response.body << request.body;
      alone.push_back(transcript_of(response));
    }

    std::vector<Visit> visits(kNumClients);
    for (Visit& visit : visits) {
      // Seven in twelve stay, and the others leave in one of five ways.
      const size_t which = random_() % requests.size();
      const auto way = static_cast<int>(random_() % 12);
      visit = {requests[which], way < 5 ? Visit::Leaves(way) : Visit::Leaves::at_the_end, &alone[which]};
      if (way == 5) visit = {random_requests_.with_long_prefill(), Visit::Leaves::after_a_chunk};
    }
    pay_all_at_once(visits, busy_.port());
  }

  void expect_that_it_was_hard() const {
    for (const char* name :
         {"num_preemptions_total", "prefix_cache_hits_total", "spec_decode_num_accepted_tokens_total"}) {
      const double count = busy_.metric(name);
      EXPECT_GT(count, 0) << name;
      fmt::print("{}: {}\n", name, count);
    }
    EXPECT_GT(busy_.metric("request_success_total", "abort"), 0);
    EXPECT_EQ(busy_.metric("request_success_total", "error"), 0);
    EXPECT_TRUE(one_left_in_its_prefill());
  }

  // A prompt counts in the first when its prefill begins, and in the second when that ends.
  bool one_left_in_its_prefill() const {
    return busy_.metric("prefix_cache_queries_total") > busy_.metric("prompt_tokens_total");
  }

  // A head with random weights is seldom right, and a client may leave a moment too late.
  bool met_the_rare_cases() const {
    return busy_.metric("spec_decode_num_accepted_tokens_total") > 0 && one_left_in_its_prefill();
  }

  RandomRequests random_requests_{static_cast<uint64_t>(soak_seed)};
  std::mt19937 random_{static_cast<unsigned>(soak_seed)};

  // It answers one request at a time, with no drafts and no cached prefixes.
  RunningServer quiet_{GetParam().model, fmt::format("{} --max-model-len {} --no-enable-prefix-caching",
                                                     GetParam().layout(), kCacheTokens)};
  RunningServer busy_{
      GetParam().model,
      fmt::format(
          R"({} --block-size 8 --num-gpu-blocks-override {} --max-num-batched-tokens 96 --max-num-seqs 32 )"
          R"(--speculative-config {{"method":"{}","num_speculative_tokens":2}})",
          GetParam().layout(), kCacheTokens / 8, GetParam().drafter)};
};

TEST_P(Soak, EveryReplyIsTheOneItGetsAloneAndNothingLeaks) {
  Footprint warm;
  for (int round = 1; round <= num_rounds && !HasFailure(); ++round) {
    run_round();
    busy_.expect_rest();
    const Footprint now = busy_.footprint();
    if (round <= ceil_div(num_rounds, 2)) warm = now;
    if (kMemoryIsTelling) {
      EXPECT_TRUE(is_flat(warm, now, GetParam().tensor_ranks * GetParam().groups)) << "in round " << round;
    }
    fmt::print("round {}: {} resident\n", round, format_bytes(now.resident_bytes));
  }
  for (int extra = 0; extra < 10 && !met_the_rare_cases(); ++extra) {
    run_round();
    busy_.expect_rest();
  }
  expect_that_it_was_hard();

  // Idle groups take turns.
  for (int group = 0; group < GetParam().groups; ++group) {
    EXPECT_THAT(busy_.answer(random_requests_.filling(kCacheTokens)).body,
                HasSubstr(fmt::format(R"("total_tokens":{})", kCacheTokens)));
  }
  busy_.expect_clean_exit();
  quiet_.expect_clean_exit();
}

// Both are mixtures of experts, and the first has recurrent states.
constexpr Deployment kDeployments[] = {{"OneRankMtp", "vision/qwen3.5-moe", "mtp", 1, 1},
                                       {"OneRankNgram", "vision/qwen3-vl-moe", "ngram", 1, 1},
                                       {"FourRanksMtp", "vision/qwen3.5-moe", "mtp", 2, 2},
                                       {"FourRanksNgram", "vision/qwen3-vl-moe", "ngram", 2, 2}};

INSTANTIATE_TEST_SUITE_P(On, Soak, ::testing::ValuesIn(kDeployments),
                         [](const auto& test) { return test.param.name; });

TEST(Crowd, AThousandStreamsFlowAtOnceAndHealthAnswers) {
  constexpr int kNumStreams = 1000;
  if (!allow_descriptors(kNumStreams + 100)) GTEST_SKIP() << "the hard limit on descriptors is too low";
  RunningServer server("models/qwen3", "--threads 1 --max-num-seqs 1000 --max-num-batched-tokens 1000",
                       {"/usr/bin/prlimit", "--nofile=1024:"});
  {
    std::deque<HttpClient> clients;
    for (int i = 0; i < kNumStreams; ++i) clients.emplace_back(server.port());
    for (const HttpClient& client : clients) {
      client.send_request("/v1/completions",
                          R"({"prompt": [1], "max_tokens": 4000, "ignore_eos": true, "stream": true})");
    }
    for (HttpClient& client : clients) ASSERT_EQ(client.receive_head().status, 200);
    for (HttpClient& client : clients) {
      while (!client.receive_chunk().starts_with("data: {")) {  // but a keep-alive
      }
    }
    EXPECT_EQ(server.metric("num_requests_running"), kNumStreams);

    // With the server's own descriptors, these pass the soft limit that it started with.
    for (int i = 0; i < 50; ++i) {
      EXPECT_EQ(clients.emplace_back(server.port()).request("/health").status, 200);
    }
    EXPECT_GT(server.footprint().num_descriptors, 1024);
  }
  server.expect_rest();
  server.expect_clean_exit();
}

TEST(TheSoaksChecks, SeeMemoryAndDescriptorsThatAreHeld) {
  const RunningServer server("models/qwen3", "--threads 1");
  const Footprint before = server.footprint();
  std::deque<HttpClient> clients;
  for (int i = 0; i < 8; ++i) {
    clients.emplace_back(server.port()).begin_upload("/tokenize", std::string(kMemoryNoise, ' '));
    clients.back().send(std::string(kMemoryNoise / 4, ' '));
  }
  EXPECT_GT(server.footprint().num_descriptors, before.num_descriptors);
  EXPECT_NO_THROW(wait_until([&] { return !is_flat(before, server.footprint()); }));
}

TEST(TheSoaksChecks, TellAnotherSeedsReplyFromTheSame) {
  const RunningServer server("vision/qwen3-vl-moe", "--threads 1");
  constexpr const char* kHi = R"("messages": [{"role": "user", "content": "Hi"}], "max_tokens": 9)";
  for (const std::pair<const char*, const char*>& route :
       {std::pair{"/v1/completions", R"("prompt": "Hi")"},
        {"/v1/chat/completions", kHi},
        {"/v1/messages", kHi},
        {"/v1/responses", R"("input": "Hi", "max_output_tokens": 9)"}}) {
    const char* path = route.first;
    for (const bool streams : {false, true}) {
      const auto with_seed = [&](int seed) {
        return transcript_of(
            server.answer({path, fmt::format(R"({{{}, "temperature": 2, "seed": {}, "stream": {}}})",
                                             route.second, seed, streams)}));
      };
      EXPECT_EQ(with_seed(1), with_seed(1)) << path;
      EXPECT_NE(with_seed(1), with_seed(2)) << path;
    }
  }
}

}  // namespace
}  // namespace moraine::testing

int main(int argc, char** argv) {
  ::testing::InitGoogleMock(&argc, argv);
  for (int i = 1; i < argc; i += 2) {
    const std::string_view flag = argv[i];
    if ((flag != "--rounds" && flag != "--seed") || i + 1 == argc) {
      fmt::print(stderr, "usage: soak_test [--rounds N] [--seed N] [GoogleTest's flags]\n");
      return 2;
    }
    (flag == "--rounds" ? moraine::testing::num_rounds : moraine::testing::soak_seed) =
        std::stoi(argv[i + 1]);
  }
  // The servers inherit this. With huge pages, the first byte of a rarely used buffer would cost 2 MiB.
  prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
  return RUN_ALL_TESTS();
}

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <sys/prctl.h>

#include <deque>

#include "base/json.h"
#include "base/numbers.h"
#include "soak/running_server.h"
#include "soak/visits.h"
#include "support/polling.h"
#include "support/processes.h"
#include "support/sanitizers.h"

// The binary under the load of many clients, round after round. `--rounds N` and `--seed N` make a long soak.
namespace moraine::testing {
namespace {

using ::testing::HasSubstr;

constexpr int kNumClients = 200;
constexpr int kCacheTokens = 1024;  // where the clients together want some 30,000

// For each process, after the first half of the rounds. A thread's heap keeps the most that it ever held, and
// a buffer the pages of its largest step, so a round that happens to be busier adds a megabyte or so.
constexpr int64_t kMemoryNoise = 3 << 20;

constexpr bool kMemoryIsTelling = !kIsSanitized;  // a sanitizer keeps what is freed, and its own history

int num_rounds = kMemoryIsTelling ? 3 : 1;
int soak_seed = 1;

::testing::AssertionResult is_flat(const Footprint& before, const Footprint& after, int num_processes = 1) {
  const int64_t growth = after.resident_bytes - before.resident_bytes;
  if (growth <= num_processes * kMemoryNoise) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "memory grew by " << format_bytes(growth);
}

// A server under load, beside one that answers a request at a time, with no drafts and no cached prefixes.
class UnderLoad {
 protected:
  UnderLoad(const std::string& quiet, const std::string& busy, Processes counted = Processes::all)
      : quiet_(quiet + " --no-enable-prefix-caching"), busy_(busy, counted) {}

  void run_round(const std::vector<ApiRequest>& requests) {
    std::vector<Transcript> alone;
    alone.reserve(requests.size());
    for (HttpClient client(quiet_.port()); const ApiRequest& request : requests) {
      alone.push_back(converse(request, client));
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
    busy_.expect_rest();
  }

  void run_rounds(const std::function<std::vector<ApiRequest>()>& next_requests, int num_processes) {
    Footprint warm;
    for (int round = 1; round <= num_rounds && !::testing::Test::HasFailure(); ++round) {
      run_round(next_requests());
      const Footprint now = busy_.footprint();
      if (round <= ceil_div(num_rounds, 2)) warm = now;
      if (kMemoryIsTelling) {
        EXPECT_TRUE(is_flat(warm, now, num_processes)) << "in round " << round;
      }
      fmt::print("round {}: {} resident\n", round, format_bytes(now.resident_bytes));
    }
  }

  void expect_some(const char* metric, std::string_view label = {}) const {
    const double count = busy_.metric(metric, label);
    EXPECT_GT(count, 0) << metric;
    fmt::print("{} {}: {}\n", metric, label, count);
  }

  RandomRequests random_requests_{static_cast<uint64_t>(soak_seed)};
  std::mt19937 random_{static_cast<unsigned>(soak_seed)};
  RunningServer quiet_;
  RunningServer busy_;
};

std::string crowded_flags() {
  return fmt::format(" --block-size 8 --num-gpu-blocks-override {} --max-num-seqs 32", kCacheTokens / 8);
}

// Far too small for a round's blocks, so that files come and go.
std::string disk_cache_flags(const TempDir& folder) {
  return fmt::format(" --prefix-cache-dir {} --prefix-cache-disk-bytes 4M", folder.path().string());
}

struct Deployment {
  const char* name;
  const char* model;
  const char* drafter;
  int tensor_ranks = 1;
  int groups = 1;
  int stages = 1;
  bool has_disk_cache = false;
  bool is_adaptive = false;  // then it soon gives up on a head with random weights

  int num_ranks() const { return tensor_ranks * groups * stages; }

  std::string words() const {
    return fmt::format("fixtures/{} --served-model-name tiny -tp {} -dp {} -pp {} {} {}", model, tensor_ranks,
                       groups, stages, groups > 1 ? "--enable-expert-parallel" : "",
                       num_ranks() > 1 ? "--threads 1 --rank-timeout 60" : "--threads 2");
  }
};

// Its folder must outlast the servers.
template <typename Param>
struct TestWithFolder : ::testing::TestWithParam<Param> {
  TempDir folder;
};

class Soak : public TestWithFolder<Deployment>, public UnderLoad {
 protected:
  Soak()
      : UnderLoad(fmt::format("{} --max-model-len {}", GetParam().words(), kCacheTokens),
                  busy_words(folder)) {}

  static std::string busy_words(const TempDir& folder) {
    return GetParam().words() + crowded_flags() +
           (GetParam().has_disk_cache ? disk_cache_flags(folder) : "") +
           fmt::format(
               R"( --max-num-batched-tokens 96 --speculative-config {{"method":"{}","num_speculative_tokens":2,)"
               R"("enable_adaptive_verification":{}}})",
               GetParam().drafter, GetParam().is_adaptive);
  }

  static const char* drafts_metric() {
    return GetParam().is_adaptive ? "spec_decode_num_drafts_total" : "spec_decode_num_accepted_tokens_total";
  }

  std::vector<ApiRequest> next_requests() {
    std::vector<ApiRequest> requests = random_requests_.one_of_each("tiny", "tiny");
    requests.push_back(random_requests_.with_an_image("tiny"));
    return requests;
  }

  void expect_that_it_was_hard() const {
    for (const char* name : {"num_preemptions_total", "prefix_cache_hits_total", drafts_metric()}) {
      expect_some(name);
    }
    if (GetParam().has_disk_cache) expect_some("external_prefix_cache_hits_total");
    expect_some("request_success_total", "abort");
    EXPECT_EQ(busy_.metric("request_success_total", "error"), 0);
    EXPECT_TRUE(one_left_in_its_prefill());
  }

  // A prompt counts in the first when its prefill begins, and in the second when that ends.
  bool one_left_in_its_prefill() const {
    return busy_.metric("prefix_cache_queries_total") > busy_.metric("prompt_tokens_total");
  }

  // A head with random weights is seldom right, and a client may leave a moment too late.
  bool met_the_rare_cases() const { return busy_.metric(drafts_metric()) > 0 && one_left_in_its_prefill(); }
};

TEST_P(Soak, EveryReplyIsTheOneItGetsAloneAndNothingLeaks) {
  run_rounds([this] { return next_requests(); }, GetParam().num_ranks());
  for (int extra = 0; extra < 10 && !met_the_rare_cases(); ++extra) run_round(next_requests());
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
constexpr Deployment kDeployments[] = {
    {"OneRankMtp", "vision/qwen3.5-moe", "mtp"},
    {.name = "OneRankAdaptiveMtp", .model = "vision/qwen3.5-moe", .drafter = "mtp", .is_adaptive = true},
    {"OneRankNgram", "vision/qwen3-vl-moe", "ngram"},
    {"FourRanksMtp", "vision/qwen3.5-moe", "mtp", 2, 2},
    {"FourRanksNgram", "vision/qwen3-vl-moe", "ngram", 2, 2},
    {"TwoStagesAndADisk", "vision/qwen3.5-moe", "mtp", 1, 1, 2, true}};

INSTANTIATE_TEST_SUITE_P(On, Soak, ::testing::ValuesIn(kDeployments),
                         [](const auto& test) { return test.param.name; });

// A retrieval pipeline behind one port. The parameter is how many of its three models may be loaded.
class RouterSoak : public TestWithFolder<int>, public UnderLoad {
 protected:
  static constexpr int kNumModels = 3;

  RouterSoak()
      : UnderLoad(words(folder), busy_words(folder),
                  take_turns() ? Processes::only_the_root : Processes::all) {}

  static bool take_turns() { return GetParam() < kNumModels; }

  static std::string words(const TempDir& folder) {
    const auto encoder = [](const char* name, const char* model) {
      return Json{
          {"model", fixture(model)}, {"served-model-name", name}, {"tokenizer", fixture("tokenizers/bert")}};
    };
    const Json chat = {
        {"model", tiny_model()},
        {"served-model-name", "chat"},
        {"max-model-len", kCacheTokens},
        {"lora-modules",
         {"all=" + fixture("lora/qwen3").string(), "qv=" + fixture("lora/qwen3-qv").string()}}};
    const Json models = {chat, encoder("embed", "pooling/bert-mean"),
                         encoder("rerank", "pooling/bert-cross-encoder")};
    return "--threads 2 --config " + folder.write("models.yaml", to_text({{"models", models}})).string();
  }

  static std::string busy_words(const TempDir& folder) {
    return fmt::format("{} --max-loaded-models {}", words(folder), GetParam()) + crowded_flags() +
           disk_cache_flags(folder);
  }

  std::vector<ApiRequest> next_requests() {
    std::vector<ApiRequest> requests;
    const auto add = [&](const std::vector<ApiRequest>& more) {
      requests.insert(requests.end(), more.begin(), more.end());
    };
    for (const auto& [model, next_model] : {std::pair{"chat", "all"}, {"all", "qv"}, {"qv", "chat"}}) {
      add(random_requests_.one_of_each(model, next_model));
      add(random_requests_.retrieval("embed", "rerank"));
    }
    return requests;
  }
};

TEST_P(RouterSoak, EveryReplyIsTheOneItGetsAloneAndNothingLeaks) {
  run_rounds([this] { return next_requests(); }, take_turns() ? 1 : 1 + kNumModels);
  if (take_turns()) {
    EXPECT_GT(busy_.metric("model_loads_total"), kNumModels);
  } else {
    for (const char* name :
         {"num_preemptions_total", "prefix_cache_hits_total", "external_prefix_cache_hits_total"}) {
      expect_some(name);
    }
  }
  EXPECT_EQ(busy_.metric("model_failures_total"), 0);
  busy_.expect_clean_exit();
  quiet_.expect_clean_exit();
}

INSTANTIATE_TEST_SUITE_P(With, RouterSoak, ::testing::Values(3, 1), [](const auto& test) {
  return test.param == 1 ? "ModelsThatTakeTurns" : "AllModelsLoaded";
});

TEST(Crowd, AThousandStreamsFlowAtOnceAndHealthAnswers) {
  constexpr int kNumStreams = 1000;
  if (!allow_descriptors(kNumStreams + 100)) GTEST_SKIP() << "the hard limit on descriptors is too low";
  RunningServer server("fixtures/models/qwen3 --threads 1 --max-num-seqs 1000 --max-num-batched-tokens 1000",
                       Processes::all, {"/usr/bin/prlimit", "--nofile=1024:"});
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
  const RunningServer server("fixtures/models/qwen3 --threads 1");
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
  const RunningServer server("fixtures/vision/qwen3-vl-moe --threads 1");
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

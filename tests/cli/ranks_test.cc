#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <random>
#include <sstream>
#include <thread>

#include "base/error.h"
#include "base/json.h"
#include "program.h"
#include "support/http_client.h"
#include "support/processes.h"

// The binary on real ranks, through Open MPI.
namespace moraine::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::HasSubstr;
using Words = std::vector<std::string>;

Words on_wide_model(const std::string& command, const std::string& flags) {
  Words words = {command, fixture("models/qwen3-moe-wide"), "--skip-tokenizer-init", "--dtype", "float32"};
  std::istringstream stream(flags);
  for (std::string word; stream >> word;) words.push_back(word);
  return words;
}

Words mpirun(Words more = {}) {
  more.insert(more.begin(), {"/usr/bin/mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "plm",
                             "isolated", "-n", "2"});
  return more;
}

class MpiLayouts : public ::testing::TestWithParam<std::string> {
 protected:
  std::string requests() const {
    std::string lines;
    for (const Json& one : cases) {
      const Json body = {{"prompt", one["tokens"]},
                         {"max_tokens", one["greedy"].size()},
                         {"temperature", 0},
                         {"ignore_eos", true},
                         {"echo", true},
                         {"logprobs", 0},
                         {"return_token_ids", true}};
      lines += to_text({{"custom_id", "a"}, {"method", "POST"}, {"url", "/v1/completions"}, {"body", body}}) +
               "\n";
    }
    return lines;
  }

  void expect_transformers(const Outcome& outcome) const {
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    std::istringstream lines(outcome.out);
    for (const Json& one : cases) {
      std::string line;
      std::getline(lines, line);
      const Json choice = parse_json(line, "a reply")["response"]["body"]["choices"][0];
      EXPECT_EQ(choice["token_ids"], one["greedy"]);
      for (size_t at = 0; at < one["logprobs"].size(); ++at) {
        ASSERT_NEAR(choice["logprobs"]["token_logprobs"][at + 1], one["logprobs"][at], 1e-3);
      }
    }
  }

  const Json cases = read_json(fixture("models/qwen3-moe-wide/expected.json"))["cases"];
};

TEST_P(MpiLayouts, MatchTransformers) {
  expect_transformers(run_program(on_wide_model("run-batch", "-i - " + GetParam()), requests()));
}

INSTANTIATE_TEST_SUITE_P(Ranks, MpiLayouts,
                         ::testing::Values("-tp 2", "-tp 3 --enable-expert-parallel",
                                           "-tp 2 -dp 2 --enable-expert-parallel --threads 2",
                                           "-dp 8 --enable-expert-parallel --platform a3 --max-num-seqs 4",
                                           "-tp 8 -dp 2 --enable-expert-parallel --platform a2"));

TEST_F(MpiLayouts, JoinTheRanksThatMpirunStarted) {
  const auto under_mpirun = [&](const char* flags) {
    return Program(on_wide_model("run-batch", flags), requests(), -1, mpirun()).wait();
  };
  expect_transformers(under_mpirun("-i - -dp 2 --enable-expert-parallel"));
  const Outcome mismatch = under_mpirun("-i - -tp 3");
  EXPECT_NE(mismatch.status, 0);
  EXPECT_THAT(mismatch.err, HasSubstr("started 2 ranks, but -tp, -dp and -pp make 3"));
}

TEST(Mpirun, RanksLeaveWithARankZeroThatRefusesTheModel) {
  const TempDir no_model;
  const Outcome outcome =
      Program({"bench", no_model.path(), "-tp", "2"}, "", -1, mpirun({"--enable-recovery"})).wait();
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("config.json"), ::testing::Not(HasSubstr("rank 1"))));
}

TEST(Mpirun, TheCommandsOfRanksAreNotForUsers) {
  for (const char* command : {"rank", "rank-stand-in", "node-rank"}) {
    expect_failure(run_program({command}), 1, "is how moraine starts its own ranks");
  }
}

TEST(Mpirun, ALauncherThatFailsIsHeard) {
  const TempDir folder;
  const auto with_path = [&] {
    return Program(on_tiny_model("bench", {"-tp", "2"}), "", -1,
                   {"/usr/bin/env", "PATH=" + folder.path().string()})
        .wait();
  };
  expect_failure(with_path(), 1, "install Open MPI");
  permissions(folder.write("mpirun", "#!/bin/sh\necho no slots >&2; echo try later; exit 3\n"),
              std::filesystem::perms::owner_all);
  const Outcome outcome = with_path();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err,
              AllOf(HasSubstr("no slots"), HasSubstr("try later"), HasSubstr("mpirun ended with status 3")));
}

// It refuses what Open MPI 5's was seen to refuse, and leaves the rest to the one that is installed.
TEST(Mpirun, GetsNothingThatOpenMpi5Refuses) {
  const TempDir folder;
  permissions(folder.write("mpirun", R"(#!/bin/sh
case "$*" in *--quiet* | *isolated* | *oob_tcp_if_include*) exit 1 ;; esac
[ "${PRTE_MCA_plm:-$OMPI_MCA_plm}" != isolated ] && exec /usr/bin/mpirun "$@"
)"),
              std::filesystem::perms::owner_all);
  const Outcome outcome = Program(on_wide_model("bench", "-tp 2 --input-len 4 --output-len 2"), "", -1,
                                  {"/usr/bin/env", "PATH=" + folder.path().string() + ":/usr/bin:/bin"})
                              .wait();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

TEST(Perplexity, IsTheSameOnTwoRanks) {
  const TempDir folder;
  Words words = {"perplexity",
                 tiny_model(),
                 "--baseline",
                 tiny_model(),
                 "--quantization",
                 "w4a8",
                 "--json",
                 "--text",
                 folder.write("text", "The red fox ran over the snow and into the trees.")};
  const Outcome alone = run_program(words);
  words.insert(words.end(), {"-tp", "2"});
  EXPECT_THAT(alone.out, HasSubstr("kl_divergence"));
  EXPECT_EQ(run_program(words).out, alone.out);
}

TEST(Perplexity, ShowsTheCostOfACacheOfIntegers) {
  const TempDir folder;
  const std::string text = folder.write("text", "The red fox ran over the snow and into the trees.");
  const auto divergence = [&](const std::string& type) {
    const Outcome outcome = run_program({"perplexity", tiny_model(), "--baseline", tiny_model(), "--dtype",
                                         "float32", "--kv-cache-dtype", type, "--json", "--text", text});
    return parse_json(outcome.out, "the report").at("kl_divergence").get<double>();
  };
  EXPECT_GT(divergence("int8"), divergence("int16"));
  EXPECT_EQ(divergence("fp8"), divergence("int8"));
}

class ServingRanks : public ::testing::Test {
 protected:
  pid_t pid_of_rank(int rank) const {
    const std::string entry = fmt::format("OMPI_COMM_WORLD_RANK={}{}", rank, '\0');
    return *std::ranges::find_if(
        others, [&](pid_t pid) { return proc_file(pid, "environ").find(entry) != std::string::npos; });
  }

  // A zombie has no command line.
  void expect_none_left() const {
    const auto is_alive = [](pid_t pid) { return !proc_file(pid, "cmdline").empty(); };
    const auto deadline = std::chrono::steady_clock::now() + 60s;
    while (std::ranges::any_of(others, is_alive) && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(10ms);
    }
    EXPECT_TRUE(std::ranges::none_of(others, is_alive));
  }

  explicit ServingRanks(const std::string& layout = "-tp 2 -dp 2 --enable-expert-parallel")
      : server(on_wide_model("serve", layout + " --port 0 --rank-timeout 3 --max-num-seqs 1")) {}

  void expect_loss_of_rank_2(int signal, const std::string& symptom) {
    HttpClient busy(port);
    busy.send_request("/v1/completions",
                      R"({"prompt": [1], "n": 100, "max_tokens": 4000, "ignore_eos": true, "stream": true})");
    busy.receive_head();
    busy.receive_chunk();
    kill(pid_of_rank(2), signal);
    const auto names_it = AllOf(HasSubstr("rank 2 (pid"), HasSubstr(symptom));
    EXPECT_THAT(busy.receive_until_closed(), names_it);
    const Outcome outcome = server.wait();
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, AllOf(names_it, ::testing::Not(HasSubstr("PMIX"))));
    expect_none_left();
  }

  Program server;
  const int port = port_of(server);
  const std::vector<pid_t> others = descendants_of(server.pid());
};

TEST_F(ServingRanks, ReportTheirWorkAndLeaveOnASignal) {
  ASSERT_EQ(others.size(), 5);  // mpirun, the stand-in and three ranks
  HttpClient client(port);
  EXPECT_EQ(client.request("/v1/completions", R"({"prompt": [1, 2, 3], "max_tokens": 3, "ignore_eos": true})")
                .status,
            200);
  EXPECT_THAT(
      client.request("/metrics").body,
      AllOf(::testing::ContainsRegex("moraine:moe_dispatch_total\\{[^}]*method=\"mc2\"[^}]*\\} 2\n"),
            ::testing::ContainsRegex("moraine:moe_dispatch_bytes_total\\{[^}]*intra_node[^}]*\\} [1-9]"),
            ::testing::ContainsRegex("moraine:expert_tokens_total\\{[^}]*expert=\"18\"[^}]*layer=\"1\"")));
  server.signal(SIGTERM);
  const Outcome outcome = server.wait();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("4 CPU ranks"), ::testing::Not(HasSubstr("error"))));
  expect_none_left();
}

TEST_F(ServingRanks, DrainThoughEveryProcessGetsTheSignal) {
  HttpClient open(port);
  open.begin_upload("/v1/completions", R"({"prompt": [1], "max_tokens": 20, "ignore_eos": true})");
  for (const pid_t pid : others) kill(pid, SIGTERM);  // as systemd does
  server.signal(SIGTERM);
  server.await_log("Finishing 1 open request");
  std::this_thread::sleep_for(3s);  // an mpirun that heeded it would have killed its ranks by now
  EXPECT_THAT(open.finish_upload().body, HasSubstr(R"("completion_tokens":20)"));
  const Outcome outcome = server.wait();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, ::testing::Not(HasSubstr("error")));
  expect_none_left();
}

TEST_F(ServingRanks, AKilledOneEndsTheServerByName) { expect_loss_of_rank_2(SIGKILL, "has ended"); }

TEST_F(ServingRanks, AStoppedOneEndsTheServerByName) { expect_loss_of_rank_2(SIGSTOP, "has been silent"); }

class ServingStages : public ServingRanks {
 protected:
  ServingStages() : ServingRanks("-tp 2 -pp 2") {}
};

TEST_F(ServingStages, AKilledOneEndsTheServerByName) { expect_loss_of_rank_2(SIGKILL, "has ended"); }

TEST_F(ServingRanks, GoOnAfterAStopOfRankZeroOrOfAll) {
  for (std::vector<pid_t> stopped : {std::vector<pid_t>(), others}) {
    HttpClient open(port);
    open.send_request("/v1/completions",
                      R"({"prompt": [1], "max_tokens": 200, "ignore_eos": true, "stream": true})");
    open.receive_head();
    stopped.push_back(server.pid());
    for (const pid_t pid : stopped) kill(pid, SIGSTOP);
    std::this_thread::sleep_for(5s);  // past --rank-timeout
    for (const pid_t pid : stopped) kill(pid, SIGCONT);
    EXPECT_THAT(open.receive_chunks(), HasSubstr(R"("finish_reason":"length")"));
  }
  expect_loss_of_rank_2(SIGSTOP, "has been silent");
}

TEST_F(ServingRanks, ARankZeroThatIsKilledWhileStoppedLeavesNobodyBehind) {
  server.signal(SIGSTOP);
  std::this_thread::sleep_for(1s);
  server.signal(SIGKILL);
  server.wait();
  expect_none_left();
}

TEST_F(ServingRanks, AKilledRankZeroLeavesNobodyBehind) {
  kill(pid_of_rank(3), SIGSTOP);
  server.signal(SIGKILL);
  server.wait();
  expect_none_left();
}

TEST_F(ServingRanks, FinishEveryRequestWhoseClientStays) {
  constexpr std::string_view kBody =
      R"({"prompt": [5, 6], "max_tokens": 12, "ignore_eos": true, "temperature": 0, "return_token_ids": true})";
  const auto tokens = [](const HttpResponse& reply) {
    return parse_json(reply.body, "a reply")["choices"][0]["token_ids"];
  };
  const Json alone = tokens(HttpClient(port).request("/v1/completions", kBody));
  ASSERT_EQ(alone.size(), 12);

  std::vector<std::unique_ptr<HttpClient>> clients(30);
  for (auto& client : clients) {
    client = std::make_unique<HttpClient>(port);
    client->send_request("/v1/completions", kBody);
  }
  std::mt19937 random(1);
  for (size_t i = 0; i < clients.size(); i += 2) {
    clients[random() % 15 * 2 + 1].reset();
    clients[i + 1].reset();
    EXPECT_EQ(tokens(clients[i]->receive()), alone);
  }
}

}  // namespace
}  // namespace moraine::testing

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <fstream>
#include <list>
#include <sstream>
#include <thread>

#include "base/json.h"
#include "base/tcp.h"
#include "program.h"
#include "support/http_client.h"
#include "support/processes.h"

// A command on each node, with no launcher. All nodes are this machine.
namespace moraine::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

constexpr const char* kSharedKey = "sixteen letters.";

std::vector<std::string> node_command(const std::string& command, const std::string& flags) {
  std::vector<std::string> words = {command, fixture("models/qwen3-moe-wide"), "--skip-tokenizer-init",
                                    "--threads", "1"};
  std::istringstream stream(flags);
  for (std::string word; stream >> word;) words.push_back(word);
  return words;
}

class NodeProgram : public Program {
 public:
  NodeProgram(const std::string& command, const std::string& flags, std::string_view input = {},
              const std::string& key = kSharedKey)
      : Program(node_command(command, flags), input, -1, {"/usr/bin/env", "MORAINE_CLUSTER_KEY=" + key}) {}

  std::string port_for_nodes() const { return await_log("other nodes on 127.0.0.1, port "); }
};

std::string batch_of_prompts() {
  std::string lines;
  for (const int length : {3, 40, 700, 9}) {
    const Json body = {
        {"prompt", std::vector(length, length % 50)}, {"max_tokens", 6}, {"seed", 1}, {"logprobs", 2}};
    lines +=
        to_text({{"custom_id", "a"}, {"method", "POST"}, {"url", "/v1/completions"}, {"body", body}}) + "\n";
  }
  return lines;
}

std::vector<Json> choices_of(const Outcome& outcome) {
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  std::vector<Json> choices;
  std::istringstream lines(outcome.out);
  for (std::string line; std::getline(lines, line);) {
    choices.push_back(parse_json(line, "a reply").at("response").at("body").at("choices"));
  }
  EXPECT_EQ(choices.size(), 4);
  return choices;
}

struct Cluster {
  std::string layout;
  std::string head;
  std::vector<std::string> others;
};

class NodesByHand : public ::testing::TestWithParam<Cluster> {};

TEST_P(NodesByHand, GiveTheBitsOfTheSameRanksUnderMpi) {
  const auto& [layout, head_flags, other_flags] = GetParam();
  NodeProgram head("run-batch", fmt::format("-i - {} {} --master-port 0 -dpp 0", layout, head_flags),
                   batch_of_prompts());
  std::list<NodeProgram> others;
  for (const std::string& flags : other_flags) {
    others.emplace_back("serve", fmt::format("--headless {0} {1} --master-port {2} -dpp {2}", layout, flags,
                                             head.port_for_nodes()));
  }
  const std::vector<Json> choices = choices_of(head.wait());
  for (NodeProgram& other : others) {
    const Outcome outcome = other.wait();
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.err, Not(HasSubstr("error")));
  }
  EXPECT_EQ(choices,
            choices_of(run_program(node_command("run-batch", "-i - " + layout), batch_of_prompts())));
}

INSTANTIATE_TEST_SUITE_P(
    Layouts, NodesByHand,
    ::testing::Values(Cluster{"-tp 2", "--nnodes 2", {"--nnodes 2 --node-rank 1"}},
                      Cluster{"-tp 2 -pp 2", "--nnodes 2", {"--nnodes 2 --node-rank 1"}},
                      Cluster{"-dp 2 -pp 2", "-dpl 1", {"-dpr 1"}},
                      Cluster{"-tp 2 -dp 3 -ep --moe-dispatcher mc2-hierarchical --ranks-per-node 2",
                              "-dpl 1 -dpr 0",
                              {"-dpl 1 -dpr 2", "-dpl 1 -dpr 1"}}));

TEST(Nodes, NeedAKey) {
  expect_failure(run_program(node_command("serve", "-tp 2 --nnodes 2")), 1, "set MORAINE_CLUSTER_KEY");
  expect_failure(NodeProgram("serve", "-tp 2 --nnodes 2", "", "short").wait(), 1, "16 or more");
}

TEST(Nodes, MayStartBeforeTheHead) {
  const int port = TcpListener("127.0.0.1", 0, "the test").port();
  const std::string flags = fmt::format("-tp 2 --nnodes 2 --master-port {}", port);
  NodeProgram other("serve", flags + " --headless --node-rank 1");
  other.await_log("waiting for the head node");
  choices_of(NodeProgram("run-batch", flags + " -i -", batch_of_prompts()).wait());
  EXPECT_EQ(other.wait().status, 0);
}

TEST(Nodes, OneThatWillNotDoIsTurnedAwayAndTheHeadGoesOnWaiting) {
  NodeProgram head("run-batch", "-i - -dp 3 -dpl 1 -dpp 0", batch_of_prompts());
  const std::string joining = "--headless -dpl 1 -dpp " + head.port_for_nodes();
  expect_failure(NodeProgram("serve", joining + " -dp 3 -dpr 1", "", "another sixteen.").wait(), 1,
                 "it has another MORAINE_CLUSTER_KEY");
  head.await_log("127.0.0.1 is turned away: it has another");
  expect_failure(NodeProgram("serve", joining + " -dp 4 -dpr 1").wait(), 1,
                 "3 ranks on the head node, and 4");

  const TempDir folder;
  const std::string other_build = folder.path() / "moraine";
  std::filesystem::copy_file(moraine_binary(), other_build);
  std::ofstream(other_build, std::ios::app) << "more";
  const std::string script = fmt::format("shift; MORAINE_CLUSTER_KEY='{}' exec \"$0\" \"$@\"", kSharedKey);
  expect_failure(Program(node_command("serve", joining + " -dp 3 -dpr 1"), "", -1,
                         {"/bin/sh", "-c", script, other_build})
                     .wait(),
                 1, "different builds");

  HttpClient lost(std::stoi(head.port_for_nodes()));
  lost.send_request("/v1/completions", "{}");
  head.await_log("is turned away: it is not a rank");

  // Whichever of the two comes second is refused.
  const NodeProgram first("serve", joining + " -dp 3 -dpr 1");
  const NodeProgram twin("serve", joining + " -dp 3 -dpr 1");
  head.await_log("two nodes have rank 1");
  const NodeProgram last("serve", joining + " -dp 3 -dpr 2");
  choices_of(head.wait());
}

TEST(Nodes, OutlastAHeadThatIsStartedAgain) {
  const std::string flags =
      fmt::format("-tp 2 -dp 3 -dpl 1 -dpp {} ", TcpListener("127.0.0.1", 0, "the test").port());
  NodeProgram early("serve", flags + "--headless -dpr 1", "", std::string(kSharedKey) + "\r\n");
  expect_failure(NodeProgram("run-batch", flags).wait(), 2, "-i");
  NodeProgram("serve", flags + "--port 0").await_log("rank 3 has come from");

  NodeProgram head("run-batch", flags + "-i -", batch_of_prompts());
  const NodeProgram late("serve", flags + "--headless -dpr 2");
  choices_of(head.wait());
  EXPECT_EQ(early.wait().status, 0);
}

TEST(Nodes, NoticeARankOfTheirOwnThatEndsBeforeAllHaveMet) {
  NodeProgram head("serve", "-tp 4 --nnodes 2 --master-port 0 --port 0");
  head.port_for_nodes();
  while (descendants_of(head.pid()).empty()) std::this_thread::yield();
  kill(descendants_of(head.pid()).front(), SIGKILL);
  expect_failure(head.wait(), 1, "rank 1 of this node has ended");
}

// The path means another folder to each process.
TEST(Nodes, WithOtherWeightsAtTheSamePathAllFail) {
  const TempDir first;
  const TempDir second;
  const auto start_in = [](const TempDir& folder, std::vector<std::string> flags) {
    flags.insert(flags.begin(), {"bench", "/proc/self/cwd", "-tp", "2", "--nnodes", "2"});
    return Program(flags, "", -1,
                   {"/usr/bin/env", "-C", folder.path(), fmt::format("MORAINE_CLUSTER_KEY={}", kSharedKey)});
  };
  for (const TempDir* folder : {&first, &second}) std::filesystem::copy(tiny_model(), folder->path());
  std::fstream(second.path() / "model.safetensors").seekp(-4, std::ios::end) << "tune";

  Program head = start_in(first, {"--master-port", "0"});
  Program other = start_in(
      second, {"--headless", "--node-rank", "1", "--master-port", head.await_log("127.0.0.1, port ")});
  expect_failure(head.wait(), 1, "differs from the model of rank 0");
  EXPECT_EQ(other.wait().status, 1);
}

class ServingNodes : public ::testing::Test {
 protected:
  void expect_children_to_end() const {
    ASSERT_EQ(children.size(), 2);
    const auto is_alive = [](pid_t pid) { return !proc_file(pid, "cmdline").empty(); };
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    while (std::ranges::any_of(children, is_alive) && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    EXPECT_TRUE(std::ranges::none_of(children, is_alive));
  }

  NodeProgram head{"serve", "-tp 2 -dp 2 -ep -dpl 1 -dpp 0 --port 0 --max-num-seqs 1"};
  NodeProgram other{"serve", "-tp 2 -dp 2 -ep -dpr 1 --headless -dpp " + head.port_for_nodes()};
  const int port = port_of(head);
  const std::vector<pid_t> children = {descendants_of(head.pid()).at(0), descendants_of(other.pid()).at(0)};
};

TEST_F(ServingNodes, DrainThoughAllGetTheSignal) {
  HttpClient open(port);
  open.begin_upload("/v1/completions", R"({"prompt": [1], "max_tokens": 20, "ignore_eos": true})");
  other.signal(SIGTERM);
  other.await_log("A second signal");
  head.signal(SIGTERM);
  head.await_log("Finishing 1 open request");
  EXPECT_THAT(open.finish_upload().body, HasSubstr(R"("completion_tokens":20)"));
  for (NodeProgram* node : {&head, &other}) {
    const Outcome outcome = node->wait();
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.err, Not(HasSubstr("error")));
  }
  expect_children_to_end();
}

TEST_F(ServingNodes, ALostRankIsNamedToOpenRequests) {
  HttpClient busy(port);
  busy.send_request("/v1/completions",
                    R"({"prompt": [1], "n": 100, "max_tokens": 4000, "ignore_eos": true, "stream": true})");
  busy.receive_head();
  busy.receive_chunk();
  kill(children[1], SIGKILL);
  EXPECT_THAT(busy.receive_until_closed(), ::testing::ContainsRegex("rank 3 .*has ended"));
  EXPECT_EQ(head.wait().status, 1);
  EXPECT_EQ(other.wait().status, 1);
  expect_children_to_end();
}

TEST_F(ServingNodes, ASecondSignalEndsOneAndSoAll) {
  other.signal(SIGINT);
  other.await_log("A second signal");
  other.signal(SIGINT);
  EXPECT_EQ(other.wait().status, 1);
  EXPECT_EQ(head.wait().status, 1);
  expect_children_to_end();
}

TEST_F(ServingNodes, AKilledHeadEndsTheOthers) {
  head.signal(SIGKILL);
  const Outcome outcome = other.wait();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, ::testing::ContainsRegex("stops: rank 0 .*has ended"));
  expect_children_to_end();
}

}  // namespace
}  // namespace moraine::testing

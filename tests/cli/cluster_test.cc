#include <gmock/gmock.h>

#include <csignal>

#include "base/json.h"
#include "program.h"
#include "support/http_client.h"

namespace moraine::testing {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;

Json post(int port, const Json& request) {
  const auto reply = HttpClient(port).request("/v1/completions", to_text(request));
  EXPECT_EQ(reply.status, 200) << reply.body;
  return parse_json(reply.body, "the reply");
}

TEST(PrefillAndDecode, RunInTwoProcessesOfDifferentLayouts) {
  Program producer(
      on_tiny_model("serve", {"--port", "0", "--kv-transfer-config", R"({"kv_role": "kv_producer"})"}));
  Program consumer(on_tiny_model(
      "serve", {"--port", "0", "-tp", "2", "--kv-transfer-config",
                R"({"kv_connector": "MooncakeConnectorV1", "kv_role": "kv_consumer", "kv_port": "30100"})"}));
  const auto prefilled = [&](int token) {
    Json request = {{"prompt", std::vector(40, token)}, {"temperature", 0}, {"logprobs", 1}};
    request["kv_transfer_params"]["do_remote_decode"] = true;
    const Json reply = post(port_of(producer), request);
    request["kv_transfer_params"] = reply["kv_transfer_params"];
    return std::pair(request, reply["choices"]);
  };
  const std::array cases = {prefilled(5), prefilled(6)};
  for (const int num_cached : {32, 0}) {
    const auto& [request, expected] = cases[num_cached == 0 ? 1 : 0];
    if (num_cached == 0) producer.signal(SIGSTOP);
    const Json reply = post(port_of(consumer), request);
    EXPECT_EQ(reply["choices"], expected);
    EXPECT_EQ(reply["usage"]["prompt_tokens_details"]["cached_tokens"], num_cached);
  }
  EXPECT_THAT(consumer.await_log("the producer at 127.0.0.1"),
              HasSubstr("silent for 5 s; computing the prompt here"));
  EXPECT_THAT(HttpClient(port_of(consumer)).request("/metrics").body,
              AllOf(ContainsRegex("moraine:kv_transfer_failures_total[^ ]* 1\n"),
                    ContainsRegex("moraine:kv_transfer_received_bytes_total[^ ]* [1-9]")));
}

TEST(PrefillAndDecode, SettingsAreCheckedByName) {
  for (const auto& [config, cause] :
       {std::pair(R"({"kv_role": "producer"})", "kv_producer, kv_consumer"),
        {R"({"kv_connector": "NixlConnector"})", "kv_role"},
        {R"({"kv_role": "kv_producer", "kv_ip": "0.0.0.0"})", "kv_ip"},
        {R"({"kv_role": "kv_producer", "kv_port": 70000})", "65535"},
        {R"({"kv_role": "kv_consumer", "allowed_producer": []})", "is not known"},
        {R"({"kv_role": "kv_consumer", "allowed_producers": ["a:1"]})", "a:1"}}) {
    expect_failure(run_program(on_tiny_model("serve", {"--kv-transfer-config", config})), 2, cause);
  }
  expect_failure(run_program({"serve", tiny_model(), fixture("models/llama"), "--kv-transfer-config",
                              R"({"kv_role": "kv_producer", "kv_port": 30100})"}),
                 2, "kv_port 30100 too");
}

Json plan_with(std::vector<std::string> flags) {
  flags.insert(flags.begin(), {"plan", fixture("models/qwen3-moe"), "--json"});
  const Outcome outcome = run_program(flags);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  return parse_json(outcome.out, "the plan");
}

TEST(PlanForNodes, PrefersStagesOverASlowLink) {
  const Json layouts = plan_with({"--nodes", "2", "--memory-bandwidth", "10", "--compute", "100",
                                  "--link-bandwidth", "1", "--link-latency", "1"})["layouts"];
  const auto speed_of = [&](const std::string& flags) {
    const auto found =
        std::find_if(layouts.begin(), layouts.end(), [&](const Json& one) { return one["flags"] == flags; });
    return found == layouts.end() ? -1 : found->at("estimated_tokens_per_second").get<double>();
  };
  EXPECT_GT(speed_of("-pp 1 -tp 2 -dp 1"), 0) << layouts;
  EXPECT_GT(speed_of("-pp 2 -tp 1 -dp 1"), speed_of("-pp 1 -tp 2 -dp 1")) << layouts;
}

TEST(PlanForNodes, LeavesOutWhatTheModelCannotBeCutInto) {
  const Json layouts = plan_with({"--nodes", "61"})["layouts"];
  ASSERT_EQ(layouts.size(), 1) << layouts;
  EXPECT_EQ(layouts[0]["flags"], "-pp 1 -tp 1 -dp 61");
}

TEST(ExpertLoadFile, GoesFromARunToThePlanAndTheNextStart) {
  const TempDir folder;
  const std::string file = folder.path() / "load.json";
  const auto run = [&](const char* flag) {
    return run_program({"bench", fixture("models/qwen3-moe"), "--input-len", "32", "--output-len", "4",
                        "--threads", "1", "-tp", "2", "--enable-expert-parallel", flag, file});
  };
  EXPECT_EQ(run("--save-expert-load").status, 0);
  const Json imbalance =
      plan_with({"-tp", "2", "--enable-expert-parallel", "--expert-load", file})["expert_imbalance"];
  EXPECT_LT(imbalance["balanced"], imbalance["plain"]);
  const std::string in_ascends_words = to_text({{"eplb_config", {{"expert_map_path", file}}}});
  EXPECT_EQ(plan_with({"-tp", "2", "-ep", "--additional-config", in_ascends_words})["expert_imbalance"],
            imbalance);
  EXPECT_EQ(run("--expert-load").status, 0);
  folder.write("load.json", R"({"version": 1, "expert_tokens": {"0": [1]}})");
  expect_failure(run("--expert-load"), 1, "must count the tokens");
}

}  // namespace
}  // namespace moraine::testing

#include <gmock/gmock.h>

#include "tiny_server.h"

namespace moraine::testing {
namespace {

TEST(Metrics, CountWhatWasServed) {
  const TinyServer server;
  HttpClient(server.port()).request(kCompletions, kShort);
  EXPECT_EQ(server.metric("vllm:prompt_tokens_total", R"(model_name="tiny \"one\"")"), 2);
  EXPECT_EQ(server.metric("vllm:generation_tokens_total"), 4);
  EXPECT_EQ(server.metric("vllm:request_success_total", R"(finished_reason="length")"), 1);
  EXPECT_EQ(server.metric("vllm:time_to_first_token_seconds_count"), 1);
  EXPECT_EQ(server.metric("vllm:inter_token_latency_seconds_count"), 3);
  EXPECT_EQ(server.metric("vllm:request_generation_tokens_bucket", R"(le="2")"), 0);
  EXPECT_EQ(server.metric("vllm:request_generation_tokens_bucket", R"(le="5")"), 1);
  EXPECT_EQ(server.metric("vllm:iteration_tokens_total_count"), 4);
  EXPECT_GE(server.metric("moraine:graph_replays_total", R"(size="1")"), 3);
  EXPECT_EQ(server.metric("vllm:num_requests_running"), 0);
  EXPECT_EQ(server.metric("vllm:kv_cache_usage_perc"), 0);
}

TEST(Metrics, CountNoRoutesToTheHostWithoutAGpu) {
  const TinyServer server;
  HttpClient(server.port()).request(kCompletions, kShort);
  const std::string text = server.request("/metrics").body;
  for (const char* place : {"host", "hot", "streamed"}) {
    EXPECT_THAT(text, ::testing::ContainsRegex(
                          fmt::format("\nmoraine:host_expert_routes_total[^\n]*place=\"{}\". 0\n", place)));
  }
  EXPECT_THAT(text, ::testing::ContainsRegex("\nmoraine:hot_expert_moves_total[^\n]* 0\n"));
}

TEST(Metrics, ListTheOpsOnlyWhenProfiling) {
  for (const bool profile : {false, true}) {
    const TinyServer server({}, {.device = {.threads = 1, .profile = profile}});
    HttpClient(server.port()).request(kCompletions, kShort);
    EXPECT_EQ(server.request("/metrics").body.find(R"(op="attention")") != std::string::npos, profile);
  }
}

TEST(Metrics, HaveEveryNameThatRoutersDashboardsAndBenchmarksRead) {
  const TinyServer server({}, {.device = {.threads = 1}, .speculation = Speculation{}});
  const std::string text = server.request("/metrics").body;
  const auto expect_all = [&](const char* names, const char* suffix) {
    std::istringstream words(names);
    for (std::string name; words >> name;) {
      EXPECT_THAT(text,
                  ::testing::ContainsRegex(fmt::format("\nvllm:{}{}\\{{[^}}]*model_name=", name, suffix)));
    }
  };
  expect_all(
      "num_requests_running num_requests_waiting kv_cache_usage_perc prompt_tokens_total "
      "generation_tokens_total request_success_total cache_config_info prefix_cache_hits_total "
      "prefix_cache_queries_total spec_decode_num_drafts_total spec_decode_num_draft_tokens_total "
      "spec_decode_num_accepted_tokens_total spec_decode_num_accepted_tokens_per_pos_total "
      "num_preemptions_total",
      "");
  for (const char* suffix : {"_bucket", "_sum", "_count"}) {
    expect_all(
        "time_to_first_token_seconds request_time_per_output_token_seconds e2e_request_latency_seconds "
        "request_queue_time_seconds request_prefill_time_seconds request_decode_time_seconds "
        "request_prompt_tokens request_generation_tokens request_max_num_generation_tokens "
        "inter_token_latency_seconds iteration_tokens_total",
        suffix);
  }
  EXPECT_EQ(text.find("_created"), std::string::npos);  // which a reader that sums by substring would add in
}

}  // namespace
}  // namespace moraine::testing

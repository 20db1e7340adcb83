#include "server/server.h"

#include <gmock/gmock.h>

#include <condition_variable>
#include <thread>

#include "api/request_limits.h"
#include "support/errors.h"
#include "support/http_client.h"
#include "support/paths.h"

namespace moraine::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

constexpr const char* kCompletions = "/v1/completions";
constexpr std::string_view kShort = R"({"prompt": [9, 8], "max_tokens": 4, "ignore_eos": true})";
constexpr std::string_view kShortStream = R"({"prompt": [9, 8], "max_tokens": 4, "stream": true})";

// A tiny real model behind a free loopback port.
class TinyServer {
 public:
  explicit TinyServer(const EngineOptions& options = {.threads = 1}, std::vector<std::string> api_keys = {})
      : model_(open_checkpoint(fixture("models/qwen3")), options, {.names = {"tiny \"one\""}}),
        server_({.port = 0, .api_keys = std::move(api_keys)}),
        thread_([this] { server_.run(model_); }) {}

  ~TinyServer() { server_.stop(); }

  int port() const { return server_.port(); }
  Engine& engine() { return model_.engine(); }

  // The value of the series that starts with `name` and has `label`.
  double metric(const std::string& name, std::string_view label = {}) const {
    std::istringstream lines(HttpClient(port()).request("/metrics").body);
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with(name + "{") && line.find(label) != std::string::npos) {
        return std::stod(line.substr(line.rfind(' ')));
      }
    }
    throw Error("there is no series {}", name);
  }

 private:
  ServedModel model_;
  Server server_;
  std::jthread thread_;
};

void wait_until(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + 120s;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) throw Error("waited in vain");
    std::this_thread::sleep_for(1ms);
  }
}

// Holds the engine between steps, from the sink of a request of its own, so that no test is a race.
class Brake {
 public:
  explicit Brake(Engine& engine) {
    engine.submit({.prompt = {1}, .max_tokens = 4000}, [state = state_](const Output& /*output*/) {
      std::unique_lock lock(state->mutex);
      ++state->num_done;
      state->changed.notify_all();
      state->changed.wait(lock, [&] { return state->released || state->num_done < state->num_allowed; });
      return !state->released;
    });
    step(1);
  }

  ~Brake() {
    const std::scoped_lock lock(state_->mutex);
    state_->released = true;
    state_->changed.notify_all();
  }

  void step(int count) {
    std::unique_lock lock(state_->mutex);
    state_->num_allowed += count;
    state_->changed.notify_all();
    state_->changed.wait(lock, [this] { return state_->num_done == state_->num_allowed; });
  }

 private:
  struct State {
    std::mutex mutex;
    std::condition_variable changed;
    int num_allowed = 0;
    int num_done = 0;
    bool released = false;
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

TEST(Http, OneConnectionServesRequestsOfEveryKindInTurn) {
  const TinyServer server;
  HttpClient client(server.port());
  EXPECT_EQ(client.request("/health").status, 200);
  EXPECT_THAT(client.request("/v1/completions?beta=true", kShort).body,
              HasSubstr(R"("completion_tokens":4)"));

  const HttpResponse stream = client.request(kCompletions, kShortStream);
  EXPECT_THAT(stream.head, HasSubstr("text/event-stream"));
  EXPECT_THAT(stream.body, AllOf(StartsWith("data: {"), EndsWith("}\n\ndata: [DONE]\n\n")));

  for (const auto& [path, body, status] :
       {std::tuple{kCompletions, "{", 400}, std::tuple{"/nothing", "", 404},
        std::tuple{kCompletions, "", 405}, std::tuple{"/health", "{}", 405}}) {
    const HttpResponse response = client.request(path, body);
    EXPECT_EQ(response.status, status);
    EXPECT_THAT(response.body, StartsWith(R"({"error":{"message":)"));
  }

  client.send("HEAD /v1/models HTTP/1.1\r\n\r\n");
  EXPECT_EQ(client.receive_head().status, 200);
  EXPECT_THAT(client.request("/v1/models", "", "Connection: close\r\n").body,
              StartsWith(R"({"object":"list")"));
  EXPECT_EQ(client.receive_until_closed(), "");
}

TEST(Http, ARequestSentEarlyWaitsItsTurn) {
  TinyServer server;
  HttpClient client(server.port());
  {
    const Brake brake(server.engine());
    client.send_request(kCompletions, kShortStream);
    EXPECT_EQ(client.receive_head().status, 200);
    client.send_request("/v1/models");
    EXPECT_EQ(HttpClient(server.port()).request("/health").status, 200);
  }
  while (!client.receive_chunk().empty()) {
  }
  EXPECT_THAT(client.receive().body, HasSubstr("max_model_len"));
}

TEST(Http, ABodyMayWaitForContinueAndComeInChunks) {
  const TinyServer server;
  HttpClient client(server.port());
  client.send("POST /v1/completions HTTP/1.1\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n");
  EXPECT_EQ(client.receive_head().status, 100);
  for (const char byte : kShort) client.send(fmt::format("1\r\n{}\r\n", byte));
  client.send("0\r\n\r\n");
  EXPECT_EQ(client.receive().status, 200);
}

TEST(Http, Version10GetsAStreamWithoutChunks) {
  const TinyServer server;
  HttpClient client(server.port());
  client.send(
      fmt::format("POST /v1/completions HTTP/1.0\r\nConnection: keep-alive\r\nContent-Length: {}\r\n\r\n{}",
                  kShortStream.size(), kShortStream));
  const HttpResponse response = client.receive();
  EXPECT_THAT(response.head, AllOf(StartsWith("HTTP/1.0 200"), Not(HasSubstr("chunked"))));
  EXPECT_THAT(response.body, AllOf(StartsWith("data: {"), EndsWith("data: [DONE]\n\n")));
}

TEST(Http, WhatCannotBeReadIsRefusedWithAReply) {
  const TinyServer server;
  HttpClient garbled(server.port());
  garbled.send("hello there\r\n\r\n");
  EXPECT_EQ(garbled.receive().status, 400);
  EXPECT_EQ(HttpClient(server.port()).request("/health", "", "X: " + std::string(40000, 'x') + "\r\n").status,
            431);

  const HttpResponse large =
      HttpClient(server.port()).request(kCompletions, std::string(kMaxBodyBytes + 1, ' '));
  EXPECT_EQ(large.status, 413);
  EXPECT_THAT(large.body, HasSubstr("32.0 MiB"));

  HttpClient(server.port()).send("POST /v1/completions HTTP/1.1\r\nContent-Length: 99\r\n\r\n{");
  EXPECT_EQ(HttpClient(server.port()).request(kCompletions, kShort).status, 200);
}

TEST(Http, AnApiKeyGuardsAllButHealthAndMetrics) {
  const TinyServer server({.threads = 1}, {"first", "second"});
  const auto status = [&](const char* path, std::string_view body, const char* headers) {
    return HttpClient(server.port()).request(path, body, headers).status;
  };
  EXPECT_EQ(status("/health", "", ""), 200);
  EXPECT_EQ(status("/metrics", "", ""), 200);
  EXPECT_EQ(status("/v1/models", "", ""), 401);
  EXPECT_EQ(status("/tokenize", R"({"prompt": "a"})", ""), 401);
  EXPECT_EQ(status(kCompletions, kShort, "Authorization: Bearer secon\r\n"), 401);
  EXPECT_EQ(status(kCompletions, kShort, "authorization: bearer second\r\n"), 200);
}

TEST(Http, APortThatIsTakenIsAnError) {
  const Server first({.port = 0});
  EXPECT_THAT([&] { Server({.port = first.port()}); }, fails_with(std::to_string(first.port()), "--port"));
}

TEST(Http, ASlowReaderHoldsUpNobodyAndLosesNothing) {
  const TinyServer server;
  HttpClient slow(server.port());
  // Some megabytes, which is more than the sockets hold.
  slow.send_request(kCompletions,
                    R"({"prompt": [1], "n": 64, "max_tokens": 150, "ignore_eos": true, "logprobs": 20,
      "return_tokens_as_token_ids": true, "stream": true, "stream_options": {"include_usage": true}})");
  wait_until([&] { return server.metric("vllm:request_success_total", "length") == 64; });
  EXPECT_EQ(HttpClient(server.port()).request(kCompletions, kShortStream).status, 200);
  const std::string body = slow.receive().body;
  EXPECT_THAT(body.substr(body.size() - 300), HasSubstr(R"("completion_tokens":9600)"));
}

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

struct HangUp {
  const char* moment;
  int num_slots;  // one is the brake's
  int num_prompt_tokens;
  bool stream;
};

class Disconnect : public ::testing::TestWithParam<HangUp> {};

TEST_P(Disconnect, FreesTheRequestBeforeTheNextSteps) {
  const HangUp hang_up = GetParam();
  TinyServer server({.threads = 1, .max_num_seqs = hang_up.num_slots, .max_num_batched_tokens = 16});
  std::string prompt = "1";
  for (int i = 1; i < hang_up.num_prompt_tokens; ++i) prompt += ",1";
  const auto num_open = [&] {
    return server.engine().stats().num_running + server.engine().stats().num_waiting;
  };
  {
    Brake brake(server.engine());
    {
      HttpClient client(server.port());
      client.send_request(
          kCompletions,
          fmt::format(R"({{"prompt": [{}], "max_tokens": 2000, "ignore_eos": true, "stream": {}}})", prompt,
                      hang_up.stream));
      wait_until([&] {
        brake.step(1);
        return num_open() == 2;
      });
      brake.step(3);
      ASSERT_EQ(server.engine().stats().num_running, hang_up.num_slots);
    }
    wait_until([&] { return server.metric("vllm:request_success_total", "abort") == 1; });
    brake.step(2);
    EXPECT_EQ(num_open(), 1);
  }
  EXPECT_EQ(HttpClient(server.port()).request(kCompletions, kShort).status, 200);
  EXPECT_EQ(server.engine().stats().num_used_blocks, 0);
}

INSTANTIATE_TEST_SUITE_P(While, Disconnect,
                         ::testing::Values(HangUp{"Queued", 1, 2, true}, HangUp{"InPrefill", 2, 2000, true},
                                           HangUp{"MidStream", 2, 2, true},
                                           HangUp{"NotStreamed", 2, 2, false}),
                         [](const auto& test) { return test.param.moment; });

}  // namespace
}  // namespace moraine::testing

#include "server/server.h"

#include <gmock/gmock.h>

#include "api/request_limits.h"
#include "support/errors.h"
#include "tiny_server.h"

namespace moraine::testing {
namespace {

using ::testing::AllOf;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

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
        std::tuple{kCompletions, "", 405}, std::tuple{"/v1/models", "{}", 405}}) {
    const HttpResponse response = client.request(path, body);
    EXPECT_EQ(response.status, status);
    EXPECT_THAT(response.body, StartsWith(R"({"error":{"message":)"));
  }

  EXPECT_EQ(server.request("/health", "{}").status, 405);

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

TEST(Http, RequestsMayComeCutAnywhereAndManyAtOnce) {
  const TinyServer server;
  const std::string post = fmt::format(
      "POST /v1/completions HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n{}\r\n0\r\n\r\n",
      kShort.size(), kShort);
  const std::string bytes = post + "GET /v1/models HTTP/1.1\r\n\r\n" + post;
  HttpClient client(server.port());
  for (size_t cut = 0; cut < post.size(); ++cut) {
    client.send(bytes.substr(0, cut));
    HttpClient(server.port()).request("/health");  // by when the first part has been read
    client.send(bytes.substr(cut));
    for (const char* mark : {"text_completion", "max_model_len", "text_completion"}) {
      ASSERT_THAT(client.receive().body, HasSubstr(mark)) << "cut at " << cut;
    }
  }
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

TEST(Http, APortThatIsTakenIsAnError) {
  const Server first({.port = 0});
  EXPECT_THAT([&] { Server({.port = first.port()}); }, fails_with(std::to_string(first.port()), "--port"));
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
  TinyServer server({}, {.device = {.threads = 1},
                         .scheduler = {.max_num_seqs = hang_up.num_slots, .max_num_batched_tokens = 16}});
  std::string prompt = "1";
  for (int i = 1; i < hang_up.num_prompt_tokens; ++i) prompt += ",1";
  const auto num_open = [&] { return server.engine().num_open_requests(); };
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

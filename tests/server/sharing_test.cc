#include <gmock/gmock.h>

#include <deque>

#include "tiny_server.h"

// What keeps one client from harming the others.
namespace moraine::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

// Some megabytes for every 100 tokens, and the sockets hold about four.
std::string wordy_stream(int max_tokens) {
  return fmt::format(
      R"({{"prompt": [1], "n": 64, "max_tokens": {}, "ignore_eos": true, "logprobs": 20, "stream": true,
                          "return_tokens_as_token_ids": true, "stream_options": {{"include_usage": true}}}})",
      max_tokens);
}

TEST(Queue, WhenFullRefusesWithoutParsingAndRecovers) {
  TinyServer server({.max_num_queued_reqs = 3});
  HttpClient stays(server.port());
  HttpClient late(server.port());
  {
    Brake brake(server.engine());  // the first of the three
    std::optional<HttpClient> leaves(server.port());
    stays.send_request(kCompletions, kShort);
    leaves->send_request(kCompletions, kShortStream);
    wait_until([&] { return server.engine().num_open_requests() == 3; });

    const HttpResponse refusal = late.request(kCompletions, "no JSON at all");
    EXPECT_THAT(refusal.head, AllOf(HasSubstr("429"), HasSubstr("Retry-After: 1\r\n")));
    EXPECT_THAT(refusal.body, HasSubstr("--max-num-queued-reqs"));
    EXPECT_EQ(server.metric("moraine:queue_full_total"), 1);
    for (const char* path : {"/health", "/v1/models", "/"}) EXPECT_EQ(late.request(path).status, 200);

    leaves.reset();
    wait_until([&] { return server.metric("vllm:request_success_total", "abort") == 1; });
    brake.step(1);
    EXPECT_EQ(late.request(kCompletions, "no JSON at all").status, 400);
  }
  EXPECT_EQ(stays.receive().status, 200);
  for (int turn = 0; turn < 5; ++turn) EXPECT_EQ(late.request(kCompletions, kShort).status, 200);
}

TEST(Queue, ABurstFillsItExactly) {
  TinyServer server({.max_num_queued_reqs = 21});
  std::deque<HttpClient> clients;
  const Brake brake(server.engine());
  for (int i = 0; i < 20; ++i) clients.emplace_back(server.port()).send_request(kCompletions, kShortStream);
  for (HttpClient& client : clients) EXPECT_EQ(client.receive_head().status, 200);
  EXPECT_EQ(server.request(kCompletions, kShort).status, 429);
}

TEST(Queue, CountsEachChoiceButNoRequestThatIsStillComing) {
  TinyServer server({.max_num_queued_reqs = 2});
  std::deque<HttpClient> stalled;
  for (int i = 0; i < 3; ++i) {
    stalled.emplace_back(server.port()).send("POST /v1/completions HTTP/1.1\r\nContent-Length: 9\r\n\r\n{");
  }
  const Brake brake(server.engine());
  HttpClient many(server.port());
  many.send_request(kCompletions, R"({"prompt": [1], "n": 128, "stream": true})");
  EXPECT_EQ(many.receive_head().status, 200);
  EXPECT_EQ(server.request(kCompletions, kShort).status, 429);
}

// Sends all of a body but its last byte.
void upload_nearly(const HttpClient& client, size_t size) {
  client.send(fmt::format("POST /tokenize HTTP/1.1\r\nContent-Length: {}\r\n\r\n{:{}}", size,
                          R"({"prompt": "a")", size - 1));
}

TEST(Bodies, LargeOnesShareHalfOfTheRoomAndKeepNoSmallOneOut) {
  const TinyServer server({.max_held_bytes = 10 << 20, .client_timeout = 5min});
  for (int turn = 0; turn < 2; ++turn) {  // the second finds all the room again
    std::deque<HttpClient> clients;
    for (int i = 0; i < 6; ++i) upload_nearly(clients.emplace_back(server.port()), 2 << 20);
    wait_until([&] { return std::ranges::count_if(clients, &HttpClient::has_news) >= 4; });
    EXPECT_EQ(server.request(kCompletions, kShort).status, 200);

    int num_served = 0;
    for (HttpClient& client : clients) {
      if (!client.has_news()) client.send("}");
      const HttpResponse response = client.receive();
      num_served += response.status == 200 ? 1 : 0;
      if (response.status == 200) continue;
      EXPECT_THAT(response.head + response.body,
                  AllOf(HasSubstr("429"), HasSubstr("Retry-After"), HasSubstr("5.00 MiB together")));
    }
    EXPECT_THAT(num_served, ::testing::AnyOf(1, 2));
  }
}

TEST(Bodies, SmallOnesAreBoundedTooAndOneThatLeavesFreesItsRoom) {
  const TinyServer server({.max_held_bytes = 1000, .client_timeout = 5min});
  std::optional<HttpClient> stalled(server.port());
  upload_nearly(*stalled, 990);
  EXPECT_EQ(server.request("/health").status, 200);
  wait_until([&] { return server.request(kCompletions, kShort).status == 429; });
  stalled.reset();
  wait_until([&] { return server.request(kCompletions, kShort).status == 200; });
}

TEST(StalledClients, AreDroppedWhereverTheyStop) {
  const TinyServer server({.client_timeout = 300ms});
  HttpClient silent(server.port());
  HttpClient in_headers(server.port());
  in_headers.send("POST /v1/completions HTTP/1.1\r\nContent-");
  HttpClient in_body(server.port());
  in_body.send("POST /v1/completions HTTP/1.1\r\nContent-Length: 99\r\n\r\n{");
  HttpClient idle(server.port());
  EXPECT_EQ(idle.request("/health").status, 200);

  EXPECT_EQ(silent.receive_until_closed(), "");
  EXPECT_THAT(in_headers.receive_until_closed(),
              AllOf(HasSubstr("408"), HasSubstr("headers came too slowly")));
  EXPECT_THAT(in_body.receive_until_closed(), AllOf(HasSubstr("408"), HasSubstr("body came too slowly")));
  EXPECT_EQ(idle.receive_until_closed(), "");
}

TEST(StalledClients, ATrickleBuysNoTime) {
  const TinyServer server({.client_timeout = 300ms});
  for (const char* start :
       {"POST /tokenize HTTP/1.1\r\nX: ", "POST /tokenize HTTP/1.1\r\nContent-Length: 999999\r\n\r\n"}) {
    HttpClient client(server.port());
    client.send(start);
    wait_until([&] {
      client.send("x");
      return client.has_news();
    });
    EXPECT_EQ(client.receive().status, 408);
  }
}

TEST(StalledClients, WaitingForTheModelIsNoStall) {
  TinyServer server({.client_timeout = 300ms});
  std::optional<Brake> brake(server.engine());
  HttpClient patient(server.port());
  patient.send_request(kCompletions, kShort);
  for (int timeouts = 0; timeouts < 2; ++timeouts) HttpClient(server.port()).receive_until_closed();
  brake.reset();
  EXPECT_EQ(patient.receive().status, 200);
}

TEST(SlowReader, HoldsUpNobodyAndLosesNothing) {
  const TinyServer server({.client_timeout = 5min});
  HttpClient slow(server.port());
  slow.send_request(kCompletions, wordy_stream(150));
  wait_until([&] { return server.metric("vllm:request_success_total", "length") == 64; });
  EXPECT_EQ(server.request(kCompletions, kShortStream).status, 200);
  const std::string body = slow.receive().body;
  EXPECT_THAT(body.substr(body.size() - 300), HasSubstr(R"("completion_tokens":9600)"));
}

TEST(SlowReader, OneThatStopsLosesItsRequest) {
  TinyServer server({.client_timeout = 300ms});
  HttpClient stopped(server.port());
  stopped.send_request(kCompletions, wordy_stream(4000));
  wait_until([&] { return server.metric("vllm:request_success_total", "abort") == 64; });
  wait_until([&] { return server.engine().stats().num_used_blocks == 0; });
}

TEST(SlowReader, OneThatKeepsReadingCannotFallBehindWithoutBound) {
  TinyServer server({.max_unsent_bytes = 2 << 20, .client_timeout = 1s});
  std::optional<Brake> brake(server.engine());
  HttpClient slow(server.port());
  slow.send_request(kCompletions, wordy_stream(4000));
  // It reads a tenth of what is written, however slow the server is.
  const auto read_slowly = [&] {
    while (!slow.receive_some(16 << 10).empty()) {
      brake->step(4);
      std::this_thread::sleep_for(50ms);
    }
  };
  EXPECT_THROW(read_slowly(), Error);
  brake.reset();
  wait_until([&] { return server.metric("vllm:request_success_total", "abort") == 64; });
}

TEST(KeepAlives, GoOutWhileARequestWaitsAndAreNoFirstToken) {
  TinyServer server({.keep_alive_interval = 5ms},
                    {.device = {.threads = 1}, .scheduler = {.max_num_batched_tokens = 4}});
  std::optional<Brake> brake(server.engine());
  HttpClient client(server.port());
  client.send_request(
      "/v1/chat/completions",
      R"({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2, "stream": true})");
  client.receive_head();
  for (const char* moment : {"in the queue", "in prefill"}) {
    for (int i = 0; i < 3; ++i) {
      EXPECT_THAT(client.receive_chunk(), ::testing::MatchesRegex(":[^\n]*\n\n")) << moment;
    }
    brake->step(1);
  }
  EXPECT_EQ(server.metric("vllm:time_to_first_token_seconds_count"), 0);
  brake.reset();
  EXPECT_THAT(client.receive_chunks(),
              AllOf(HasSubstr(R"("role":"assistant")"), ::testing::EndsWith("[DONE]\n\n")));
}

TEST(KeepAlives, AndRefusalsComeInTheFormOfTheirProtocol) {
  TinyServer server({.max_num_queued_reqs = 2, .keep_alive_interval = 5ms});
  constexpr std::string_view kMessage =
      R"({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2, "stream": true})";
  const Brake brake(server.engine());
  HttpClient client(server.port());
  client.send_request("/v1/messages?beta=true", kMessage);
  client.receive_head();
  for (int i = 0; i < 3; ++i) EXPECT_THAT(client.receive_chunk(), HasSubstr("event: ping\n"));
  EXPECT_THAT(server.request("/v1/messages?beta=true", kMessage).body,
              HasSubstr(R"("type":"rate_limit_error")"));
}

TEST(KeepAlives, MayBeTurnedOff) {
  const TinyServer server({.keep_alive_interval = 0s});
  EXPECT_THAT("\n" + server.request(kCompletions, kShortStream).body, Not(HasSubstr("\n:")));
}

struct ImageRequest {
  const char* name;
  const char* path;
  std::string_view body;  // with URL in place of the image's
};

class ImagesThatHang : public ::testing::TestWithParam<ImageRequest> {};

TEST_P(ImagesThatHang, HoldUpNoText) {
  setenv("no_proxy", "*", 1);
  const TinyServer server({}, {.device = {.threads = 1}}, "vision/qwen3-vl",
                          {.allowed_domains = {"127.0.0.1"}, .fetch_timeout = 10min});
  std::optional<Server> silent_host(ServerOptions{.port = 0});  // it listens, and is never run
  std::string body(GetParam().body);
  body.replace(body.find("URL"), 3, fmt::format("http://127.0.0.1:{}/cat.png", silent_host->port()));
  std::deque<HttpClient> clients;
  for (int i = 0; i < 20; ++i) clients.emplace_back(server.port()).send_request(GetParam().path, body);

  for (int turn = 0; turn < 3; ++turn) EXPECT_EQ(server.request(kCompletions, kShort).status, 200);
  EXPECT_TRUE(std::ranges::none_of(clients, &HttpClient::has_news));
  silent_host.reset();
  for (HttpClient& client : clients) EXPECT_EQ(client.receive().status, 400);
}

constexpr ImageRequest kImageRequests[] = {
    {"Chat", "/v1/chat/completions",
     R"({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "URL"}}]}]})"},
    {"Escaped", "/v1/chat/completions",
     R"({"messages": [{"role": "user", "content": [{"\u0069mage_url": {"url": "URL"}}]}]})"},
    {"Messages", "/v1/messages?beta=true",
     R"({"max_tokens": 1, "messages": [{"role": "user", "content": [
         {"type": "image", "source": {"type": "url", "url": "URL"}}]}]})"},
    {"Responses", "/v1/responses",
     R"({"input": [{"role": "user", "content": [{"type": "input_image", "image_url": "URL"}]}]})"},
};

INSTANTIATE_TEST_SUITE_P(In, ImagesThatHang, ::testing::ValuesIn(kImageRequests),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace moraine::testing

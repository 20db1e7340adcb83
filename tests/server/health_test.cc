#include <gmock/gmock.h>

#include "server/stall_detector.h"
#include "tiny_server.h"

namespace moraine::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::HasSubstr;

class Stalls : public ::testing::Test {
 protected:
  void begin_step(int num_tokens) {
    stats.num_running = 1;
    stats.num_step_tokens += num_tokens;
    stats.thread_time += 1ms;
    detector.observe(stats);
  }

  // Up to an hour, with the engine's thread running for this share of the time.
  std::chrono::milliseconds time_to_alarm(int percent_running) {
    std::chrono::milliseconds time{};
    for (; !detector.is_stalled() && time < 1h; time += detector.beat()) {
      stats.thread_time += detector.beat() * percent_running / 100;
      detector.observe(stats);
    }
    return time;
  }

  StallDetector detector{30s};
  EngineStats stats;
};

TEST_F(Stalls, AnIdleEngineHasNoneAndIsNotChargedForItsRest) {
  EXPECT_EQ(time_to_alarm(0), 1h);
  stats.num_waiting = 1;
  EXPECT_EQ(time_to_alarm(0), 30s);
}

TEST_F(Stalls, AThreadThatIsBlockedIsOneWhateverItsStep) {
  ++stats.num_encoded_images;
  begin_step(512);
  EXPECT_EQ(time_to_alarm(0), 30s);
  begin_step(1);
  EXPECT_FALSE(detector.is_stalled());
}

TEST_F(Stalls, AThreadThatRunsHasTimeInProportionToItsStep) {
  begin_step(1);
  EXPECT_EQ(time_to_alarm(100), 30s);
  begin_step(512);
  EXPECT_EQ(time_to_alarm(1), 990s);  // as when it waits for other ranks
}

TEST_F(Stalls, AnImageTakesAsLongAsItTakes) {
  begin_step(4);
  ++stats.num_encoded_images;
  EXPECT_EQ(time_to_alarm(100), 1h);
  begin_step(1);
  EXPECT_EQ(time_to_alarm(100), 30s);
}

TEST(Health, FailsWhileTheEngineIsStuckAndThenRecovers) {
  TinyServer server({.stall_timeout = 200ms});
  {
    const Brake brake(server.engine());
    wait_until([&] { return server.request("/health").status == 503; });
    EXPECT_THAT(server.request("/health").body, HasSubstr("no progress"));
    EXPECT_EQ(server.request("/metrics").status, 200);
  }
  wait_until([&] { return server.request("/health").status == 200; });
}

TEST(Draining, FinishesOpenRequestsAndRefusesNewOnes) {
  TinyServer server;
  HttpClient streamed(server.port());
  HttpClient whole(server.port());
  HttpClient uploading(server.port());
  HttpClient idle(server.port());
  {
    const Brake brake(server.engine());
    streamed.send_request(kCompletions, kShortStream);
    whole.send_request(kCompletions, kShort);
    uploading.begin_upload(kCompletions, kShort);
    wait_until([&] { return server.engine().num_open_requests() == 3; });

    server.drain(5min);
    wait_until([&] { return server.request("/health").status == 503; });
    EXPECT_THAT(server.request(kCompletions, kShort).head, AllOf(HasSubstr("503"), HasSubstr("Retry-After")));
    EXPECT_EQ(server.metric("vllm:num_requests_waiting"), 2);
  }
  EXPECT_THAT(streamed.receive().body,
              AllOf(HasSubstr(R"("finish_reason":")"), ::testing::EndsWith("[DONE]\n\n")));
  EXPECT_THAT(whole.receive().head, AllOf(HasSubstr("200 OK"), HasSubstr("Connection: close")));
  EXPECT_EQ(uploading.finish_upload().status, 200);
  server.await_end();
  EXPECT_EQ(idle.receive_until_closed(), "");
}

TEST(Draining, WhatOutlastsItsBoundGetsAnError) {
  TinyServer server({}, {.device = {.threads = 1}, .scheduler = {.max_num_seqs = 1}});
  HttpClient client(server.port());
  client.send_request(kCompletions, R"({"prompt": [1], "n": 256, "max_tokens": 4000, "ignore_eos": true})");
  wait_until([&] { return server.engine().num_open_requests() > 200; });
  server.drain(50ms);
  const HttpResponse response = client.receive();
  EXPECT_EQ(response.status, 500);
  EXPECT_THAT(response.body, HasSubstr("shut down"));
  server.await_end();
}

}  // namespace
}  // namespace moraine::testing

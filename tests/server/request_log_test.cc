#include <gmock/gmock.h>

#include <functional>
#include <random>
#include <sstream>

#include "base/json.h"
#include "support/errors.h"
#include "tiny_server.h"

namespace moraine::testing {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::MatchesRegex;
using ::testing::Not;

// All that a server logs after its first line, without the time and the level.
std::vector<std::string> logged(const std::function<void(TinyServer&)>& use, ServerOptions options = {}) {
  ::testing::internal::CaptureStderr();
  {
    TinyServer server(std::move(options));
    use(server);
  }
  std::istringstream log(::testing::internal::GetCapturedStderr());
  std::vector<std::string> lines;
  for (std::string line; std::getline(log, line);) {
    lines.push_back(line.substr(line.find("info ") + 5));
    if (lines.back().starts_with("Serving ")) lines.clear();
  }
  return lines;
}

std::string request_id_in(const HttpResponse& response) {
  constexpr std::string_view kName = "\r\nX-Request-Id: ";
  const size_t begin = response.head.find(kName) + kName.size();
  return response.head.substr(begin, response.head.find('\r', begin) - begin);
}

TEST(RequestLog, HasALineForEachRequestThatAgreesWithItsUsage) {
  std::vector<Json> usages;
  const auto lines = logged([&](TinyServer& server) {
    const Json prompts = {std::vector(40, 9), std::vector(20, 8)};
    const std::string body =
        to_text({{"prompt", prompts}, {"n", 2}, {"max_tokens", 3}, {"ignore_eos", true}});
    for (const char* id : {"X-Request-Id: one\r\n", "x-request-id: two\r\n"}) {
      usages.push_back(parse_json(server.request("/v1/completions?a=b", body, id).body, "it").at("usage"));
    }
  });
  ASSERT_EQ(lines.size(), 2);
  EXPECT_THAT(lines[1], MatchesRegex("request id=two client=127.0.0.1 method=POST route=/v1/completions "
                                     "status=200 prompt_tokens=60 cached_tokens=48 output_tokens=12 "
                                     "queue_ms=[0-9]+ ttft_ms=[0-9]+ finish=length total_ms=[0-9]+"));
  for (size_t i = 0; i < lines.size(); ++i) {
    EXPECT_THAT(lines[i], HasSubstr(fmt::format("prompt_tokens={} cached_tokens={} output_tokens={} ",
                                                to_text(usages[i]["prompt_tokens"]),
                                                to_text(usages[i]["prompt_tokens_details"]["cached_tokens"]),
                                                to_text(usages[i]["completion_tokens"]))));
  }
}

TEST(RequestLog, TellsOfRefusalsButNotOfProbes) {
  const auto lines = logged(
      [](TinyServer& server) {
        constexpr const char* kKey = "x-api-key: k\r\n";
        for (const char* path : {"/health", "/metrics", "/tokenizer_info", "/v1/models"}) {
          server.request(path, "", kKey);
        }
        server.request(kCompletions, kShort);
        server.request(kCompletions, R"({"prompt": [9], "temperature": -1})", kKey);
        HttpClient garbled(server.port());
        garbled.send("no HTTP\r\n\r\n");
        garbled.receive();
      },
      {.api_keys = {"k"}, .request_log = {.unlogged_paths = {"/tokenizer_info"}}});
  EXPECT_THAT(lines,
              ElementsAre(HasSubstr("route=/v1/models status=200 total_ms="),
                          HasSubstr("status=401 finish=refused"), HasSubstr("status=400 finish=refused"),
                          HasSubstr("method=- route=- status=400 finish=refused")));
  EXPECT_THAT(logged([](TinyServer& server) { server.request(kCompletions, kShort); },
                     {.request_log = {.is_on = false}}),
              IsEmpty());
}

TEST(RequestLog, TellsOfClientsThatLeave) {
  const auto lines = logged([](TinyServer& server) {
    Brake brake(server.engine());
    const auto await_aborts = [&server](int count) {
      wait_until([&] { return server.metric("vllm:request_success_total", "abort") == count; });
    };
    {
      const HttpClient waiting(server.port());
      waiting.send_request(kCompletions, kShort);
      wait_until([&] { return server.engine().num_open_requests() == 2; });
    }
    await_aborts(1);
    {
      HttpClient reading(server.port());
      reading.send_request(kCompletions,
                           R"({"prompt": [9], "max_tokens": 99, "ignore_eos": true, "stream": true})");
      reading.receive_head();
      brake.step(3);
      reading.receive_chunk();
    }
    await_aborts(2);
  });
  EXPECT_THAT(
      lines, ElementsAre(HasSubstr("status=499 prompt_tokens=2 cached_tokens=0 output_tokens=0 finish=abort"),
                         ContainsRegex("status=200 .* output_tokens=[1-4] .* ttft_ms=[0-9]+ finish=abort")));
}

TEST(RequestId, IsEchoedOrMadeUpInEveryKindOfResponse) {
  std::string made_up;
  const auto lines = logged([&](TinyServer& server) {
    constexpr const char* kId = "X-Request-Id: trace-7/a=b%\r\n";
    for (const auto& [path, body] : {std::pair<const char*, std::string_view>{kCompletions, kShort},
                                     {kCompletions, kShortStream},
                                     {"/health", ""},
                                     {"/nothing", ""}}) {
      EXPECT_EQ(request_id_in(server.request(path, body, kId)), "trace-7/a=b%") << path;
    }
    EXPECT_THAT(server.request("/v1/messages", "{}", kId).head, HasSubstr("\r\nRequest-Id: trace-7"));
    const std::string earlier = request_id_in(server.request("/v1/models"));
    made_up = request_id_in(server.request("/v1/models"));
    EXPECT_THAT(made_up, AllOf(MatchesRegex("[0-9a-f]{32}"), Not(earlier)));
  });
  EXPECT_THAT(lines.back(), HasSubstr("id=" + made_up + " "));
}

TEST(RequestId, AndThePathStayOneWordWhateverTheyHold) {
  constexpr int kNumRequests = 200;
  const auto lines = logged([](TinyServer& server) {
    std::mt19937 random(1);
    const auto draw = [&random](std::string_view alphabet) {
      std::string text = "x";
      for (size_t size = random() % 300; size > 0; --size) text += alphabet[random() % alphabet.size()];
      return text + "x";
    };
    for (int i = 0; i < kNumRequests; ++i) {
      const std::string header = fmt::format("X-Request-Id: {}\r\n", draw("ab =\t\"\\%{}\x85\xC2\x9B\xFF"));
      const HttpResponse response = server.request("/" + draw("ab=\"\\%{}\x85\xC2\x9B\xFF"), "", header);
      EXPECT_THAT(request_id_in(response), MatchesRegex("[abx=%{}0-9A-F]{2,600}"));
    }
  });
  EXPECT_EQ(lines.size(), kNumRequests);
  EXPECT_THAT(lines,
              ::testing::Each(MatchesRegex("request id=[!#-~]+ client=[0-9.]+ method=GET route=[!#-~]+ "
                                           "status=404 finish=refused total_ms=[0-9]+")));
}

TEST(Metrics, CountStatusesUnderLabelsThatNoClientChooses) {
  const TinyServer server({.request_log = {.is_on = false}});
  for (const char* path : {"/one", "/two", "/v1/models/three", "/health"}) server.request(path);
  for (const std::string_view body : {kShort, kShortStream, std::string_view("{")}) {
    server.request(kCompletions, body);
  }
  HttpClient odd(server.port());
  odd.send("BREW /v1/models HTTP/1.1\r\n\r\n");
  odd.receive();

  const auto count = [&](const char* handler, const char* method, const char* status) {
    std::istringstream lines(server.request("/metrics").body);
    for (std::string line; std::getline(lines, line);) {
      const auto matches =
          says("http_requests_total{", fmt::format("handler=\"{}\"", handler), method, status);
      if (::testing::Value(line, matches)) return std::stoi(line.substr(line.rfind(' ')));
    }
    return 0;
  };
  EXPECT_EQ(count(kCompletions, "POST", "2xx"), 2);
  EXPECT_EQ(count(kCompletions, "POST", "4xx"), 1);
  EXPECT_EQ(count("none", "GET", "4xx"), 2);
  EXPECT_EQ(count("/v1/models/{model}", "GET", "4xx"), 1);
  EXPECT_EQ(count("/v1/models", "other", "4xx"), 1);
  EXPECT_EQ(count("/health", "GET", "2xx"), 0);
  EXPECT_EQ(server.metric("moraine:http_responses_total", R"(status="404")"), 3);
  EXPECT_EQ(server.metric("http_request_duration_seconds_count", kCompletions), 3);
}

TEST(Routes, TellTheVersionAndDescribeOneModel) {
  const TinyServer server({.version = "1.2.3"});
  EXPECT_EQ(server.request("/version").body, R"({"version":"1.2.3"})");
  EXPECT_EQ(server.request("/version", "{}").status, 405);
  EXPECT_EQ(parse_json(server.request("/v1/models/tiny%20%22one%22").body, "the model"),
            parse_json(server.request("/v1/models").body, "the list").at("data").at(0));
  for (const char* path : {"/v1/models/owner/other", "/v1/models/%FF%"}) {
    EXPECT_THAT(server.request(path).body, HasSubstr("model_not_found")) << path;
  }
  EXPECT_EQ(server.request("/v1/models/tiny%20%22one%22", "{}").status, 405);
}

}  // namespace
}  // namespace moraine::testing

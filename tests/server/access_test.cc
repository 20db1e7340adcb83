#include <gmock/gmock.h>

#include "base/json.h"
#include "tiny_server.h"

namespace moraine::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr const char* kFromApp = "Origin: https://app.example\r\nContent-Type: application/json\r\n";

HttpResponse preflight(const TinyServer& server, const char* origin, const char* method = "POST",
                       const char* headers = "authorization, content-type") {
  HttpClient client(server.port());
  client.send(
      fmt::format("OPTIONS /v1/completions HTTP/1.1\r\nOrigin: {}\r\nAccess-Control-Request-Method: {}\r\n"
                  "Access-Control-Request-Headers: {}\r\n\r\n",
                  origin, method, headers));
  return client.receive();
}

TEST(ApiKey, GuardsAllButHealthAndMetrics) {
  const TinyServer server({.api_keys = {"first", "second"}});
  for (const char* path : {"/health", "/metrics", "/health?probe=1"}) {
    EXPECT_EQ(server.request(path).status, 200);
  }
  for (const char* path : {"/", "/v1/models", "/tokenizer_info", "/nothing", "/health/../v1/models",
                           "/healthy", "/v1/models?/health"}) {
    EXPECT_EQ(server.request(path).status, 401) << path;
  }
  for (const char* path : {kCompletions, "/v1/chat/completions", "/v1/messages", "/v1/messages/count_tokens",
                           "/v1/responses", "/tokenize", "/detokenize"}) {
    EXPECT_EQ(server.request(path, kShort).status, 401) << path;
  }
}

TEST(ApiKey, ComesAsABearerTokenOrInAnthropicsHeader) {
  const TinyServer server({.api_keys = {"first", "second"}});
  for (const char* right : {"authorization: bearer second\r\n", "X-Api-Key: first\r\n",
                            "x-api-key: other\r\nAuthorization: Bearer first\r\n"}) {
    EXPECT_EQ(server.request(kCompletions, kShort, right).status, 200) << right;
  }
  for (const char* wrong : {"Authorization: Bearer secon\r\n", "Authorization: Bearer\r\n",
                            "Authorization: first\r\n", "x-api-key: FIRST\r\n", "x-api-key:\r\n"}) {
    EXPECT_THAT(server.request(kCompletions, kShort, wrong).body, HasSubstr("invalid_api_key")) << wrong;
  }
}

TEST(ApiKey, ABrowserGetsThePageWithIts401) {
  const TinyServer server({.api_keys = {"first"}});
  const HttpResponse locked = server.request("/", "", "Accept: text/html\r\n");
  const HttpResponse open = server.request("/", "", "x-api-key: first\r\n");
  EXPECT_EQ(locked.status, 401);
  EXPECT_EQ(open.status, 200);
  EXPECT_EQ(locked.body, open.body);
  EXPECT_THAT(locked.body, AllOf(::testing::StartsWith("<!doctype html>"), Not(HasSubstr("tiny"))));
  EXPECT_THAT(locked.head,
              AllOf(HasSubstr("Content-Security-Policy: default-src 'none'"), Not(HasSubstr("Cookie"))));
}

TEST(ApiKey, EachHasAPrefixCacheOfItsOwn) {
  const TinyServer server({.api_keys = {"first", "second"}});
  const auto cached_tokens = [&](const char* headers, const char* salt = nullptr) {
    Json body = {{"prompt", std::vector(40, 9)}, {"max_tokens", 1}, {"n", 2}};
    if (salt != nullptr) body["cache_salt"] = salt;
    const Json reply = parse_json(server.request(kCompletions, to_text(body), headers).body, "the reply");
    return reply.at("usage").at("prompt_tokens_details").at("cached_tokens").get<int>();
  };
  EXPECT_EQ(cached_tokens("Authorization: Bearer first\r\n"), 0);
  EXPECT_EQ(cached_tokens("x-api-key: first\r\n"), 32);
  EXPECT_EQ(cached_tokens("x-api-key: first\r\nAuthorization: Bearer wrong\r\n"), 32);
  for (const char* salt : {"first", "0,", "2:0,", "shared"}) {
    EXPECT_EQ(cached_tokens("x-api-key: first\r\n", salt), 0) << salt;
    EXPECT_EQ(cached_tokens("x-api-key: second\r\n", salt), 0) << salt;
    EXPECT_EQ(cached_tokens("x-api-key: second\r\n", salt), 32) << salt;
  }
  EXPECT_EQ(cached_tokens("x-api-key: second\r\nAuthorization: Bearer wrong\r\n"), 0);
  EXPECT_EQ(cached_tokens("x-api-key: second\r\nAuthorization: Bearer first\r\n"), 0);
  EXPECT_EQ(cached_tokens("x-api-key: second\r\n"), 32);
}

TEST(ApiKey, NobodySeesTheRoutingOfAnothersPrompts) {
  const auto shows_routing = [](std::vector<std::string> keys, const char* headers) {
    const TinyServer server({.api_keys = std::move(keys)}, {.device = {.threads = 1}}, "vision/qwen3-vl-moe");
    EXPECT_EQ(server.request(kCompletions, kShort, "x-api-key: first\r\n").status, 200);
    return server.request("/metrics", "", headers).body.find("moraine:expert_tokens_total{") !=
           std::string::npos;
  };
  EXPECT_TRUE(shows_routing({}, ""));
  EXPECT_TRUE(shows_routing({"first"}, "x-api-key: first\r\n"));
  EXPECT_FALSE(shows_routing({"first"}, ""));
  EXPECT_FALSE(shows_routing({"first", "second"}, "x-api-key: second\r\n"));
}

int status_under_name(const TinyServer& server, const char* host,
                      const char* method_and_path = "GET /health") {
  HttpClient client(server.port());
  client.send(fmt::format("{} HTTP/1.1\r\nHost: {}\r\nContent-Length: 0\r\n\r\n", method_and_path, host));
  return client.receive().status;
}

TEST(Host, AKeylessServerOnLoopbackAnswersOnlyToThisMachinesNames) {
  const TinyServer server;
  for (const char* host : {"localhost", "LocalHost:1", "localhost.:8000", "app.localhost", "127.0.0.1:8000",
                           "127.8.9.1", "[::1]", "[::1]:8000"}) {
    EXPECT_EQ(status_under_name(server, host), 200) << host;
  }
  for (const char* host :
       {"other.example", "other.example:8000", "localhost.other.example", "127.0.0.1.other.example",
        "notlocalhost", "localhost:1@other.example", "[::2]", "*", ""}) {
    EXPECT_EQ(status_under_name(server, host), 403) << host;
  }
  for (const char* route : {"GET /", "GET /metrics", "GET /v1/models", "POST /v1/messages",
                            "OPTIONS /tokenize", "GET /nothing"}) {
    EXPECT_EQ(status_under_name(server, "other.example", route), 403) << route;
  }
}

TEST(Host, AKeyOrAListLetsAProxyPassItsOwnOn) {
  EXPECT_EQ(status_under_name(TinyServer({.api_keys = {"first"}}), "llm.example"), 200);
  EXPECT_EQ(status_under_name(TinyServer({.allowed_hosts = {"*"}}), "llm.example"), 200);
  const TinyServer server({.api_keys = {"first"}, .allowed_hosts = {"llm.example"}});
  EXPECT_EQ(status_under_name(server, "LLM.example:443"), 200);
  EXPECT_EQ(status_under_name(server, "localhost"), 200);
  EXPECT_EQ(status_under_name(server, "other.example"), 403);
}

TEST(Cors, IsOffUnlessAskedFor) {
  const TinyServer server;
  EXPECT_THAT(preflight(server, "https://app.example").head,
              AllOf(HasSubstr("405"), Not(HasSubstr("Access-Control"))));
  EXPECT_THAT(server.request(kCompletions, kShort, kFromApp).head, Not(HasSubstr("Access-Control")));
}

TEST(Cors, AnotherSiteCannotPostWithoutAsking) {
  const TinyServer server({.cors = {.origins = {"https://app.example"}}});
  const auto status = [&](const char* origin, const char* type) {
    return server
        .request(kCompletions, kShort, fmt::format("Origin: {}\r\nContent-Type: {}\r\n", origin, type))
        .status;
  };
  EXPECT_EQ(status("https://other.example", "text/plain"), 403);
  EXPECT_EQ(status("https://other.example", "application/json, text/plain"), 403);
  EXPECT_EQ(status("https://app.example", "text/plain"), 200);
  EXPECT_EQ(status("app://desktop", "application/json; charset=utf-8"), 200);
}

TEST(Cors, APreflightNeedsNoKeyAndIsHeldToEachList) {
  const TinyServer server(
      {.api_keys = {"first"},
       .cors = {.origins = {"https://app.example"}, .methods = {"POST"}, .headers = {"Authorization"}}});
  EXPECT_THAT(preflight(server, "https://app.example").head,
              AllOf(HasSubstr("200 OK"), HasSubstr("Allow-Origin: https://app.example\r\n"),
                    HasSubstr("Vary: Origin"), HasSubstr("Allow-Methods: POST"),
                    HasSubstr("Allow-Headers: authorization, content-type"), Not(HasSubstr("Credentials"))));
  const HttpResponse stranger = preflight(server, "https://app.example.org");
  EXPECT_THAT(stranger.head, AllOf(HasSubstr("403"), Not(HasSubstr("Access-Control"))));
  EXPECT_THAT(stranger.body, HasSubstr("--allowed-origins"));
  EXPECT_THAT(preflight(server, "https://app.example", "GET").body, HasSubstr("--allowed-methods"));
  EXPECT_THAT(preflight(server, "https://app.example", "POST", "authorization,x-more").body,
              AllOf(HasSubstr("x-more"), HasSubstr("--allowed-headers")));
  EXPECT_THAT(server.request(kCompletions, kShort, kFromApp).head,
              AllOf(HasSubstr("401"), HasSubstr("Allow-Origin: https://app.example\r\n")));
}

TEST(Cors, AWildcardIsSpeltOutWhereCredentialsAreAllowed) {
  EXPECT_THAT(TinyServer({.cors = {.origins = {"*"}}}).request(kCompletions, kShortStream, kFromApp).head,
              HasSubstr("Allow-Origin: *\r\n"));
  EXPECT_THAT(
      TinyServer({.cors = {.origins = {"*"}, .allow_credentials = true}})
          .request("/v1/models", "", kFromApp)
          .head,
      AllOf(HasSubstr("Allow-Origin: https://app.example\r\n"), HasSubstr("Allow-Credentials: true")));
}

}  // namespace
}  // namespace moraine::testing

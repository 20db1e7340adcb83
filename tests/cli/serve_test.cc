#include <gmock/gmock.h>

#include <csignal>
#include <deque>
#include <thread>

#include "cli/flags/server_flags.h"
#include "program.h"
#include "support/errors.h"
#include "support/http_client.h"
#include "support/processes.h"

// `moraine serve` as a process: its flags, signals, limits and log.
namespace moraine::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr std::string_view kEndlessStream =
    R"({"prompt": [1], "n": 256, "max_tokens": 4000, "ignore_eos": true, "stream": true})";

Program serving(std::vector<std::string> flags = {}, const std::vector<std::string>& launcher = {}) {
  flags.insert(flags.begin(), {"serve", tiny_model(), "--port", "0", "--threads", "1"});
  return Program(std::move(flags), "", -1, launcher);
}

ServerOptions server_options(std::vector<std::string> flags) {
  ServerOptions options;
  cli::CommandLine line("serve", "", std::move(flags));
  cli::add_server_flags(line, options);
  line.parse();
  return options;
}

TEST(ServerFlags, TakeVllmsForms) {
  const ServerOptions options = server_options(
      {"--allowed-origins", R"(["https://a.example", "http://b.example:81"])", "--allowed_methods=GET, POST",
       "--allowed-headers", R"(["*"])", "--allow-credentials", "--max-num-queued-reqs", "2k",
       "--shutdown-timeout", "0", "--sse-keep-alive-interval", "0.5", "--client-timeout", "7",
       "--stall-timeout", "9", "--allowed-hosts", "a.example:443,b.example", "[\"[fd00::1]\"]"});
  EXPECT_THAT(options.allowed_hosts, ElementsAre("a.example", "b.example", "fd00::1"));
  EXPECT_THAT(options.cors.origins, ElementsAre("https://a.example", "http://b.example:81"));
  EXPECT_THAT(options.cors.methods, ElementsAre("GET", "POST"));
  EXPECT_THAT(options.cors.headers, ElementsAre("*"));
  EXPECT_TRUE(options.cors.allow_credentials);
  EXPECT_EQ(options.max_num_queued_reqs, 2000);
  EXPECT_EQ(options.shutdown_timeout, 0s);
  EXPECT_EQ(options.keep_alive_interval, 500ms);
  EXPECT_EQ(options.client_timeout, 7s);
  EXPECT_EQ(options.stall_timeout, 9s);
}

TEST(ServerFlags, NameWhatIsWrong) {
  for (const auto& [flag, value] : {std::pair{"--allowed-origins", "a.example"},
                                    {"--allowed-origins", "https://a.example/"},
                                    {"--allowed-headers", "[1]"},
                                    {"--allowed-hosts", "https://a.example"},
                                    {"--max-num-queued-reqs", "0"},
                                    {"--client-timeout", "0"},
                                    {"--shutdown-timeout", "soon"}}) {
    const std::vector<std::string> flags = {flag, value};
    EXPECT_THAT([&] { server_options(flags); }, fails_with(flag, value));
  }
}

TEST(ServerFlags, TurnTheRequestLogOffUnderEachOfVllmsNames) {
  for (const char* flag : {"--disable-log-requests", "--no-enable-log-requests",
                           "--disable-uvicorn-access-log", "--uvicorn-log-level=warning"}) {
    EXPECT_FALSE(server_options({flag}).request_log.is_on) << flag;
  }
  const RequestLogOptions log =
      server_options({"--uvicorn-log-level=info", "--disable-access-log-for-endpoints", "/a,/b"}).request_log;
  EXPECT_TRUE(log.is_on);
  EXPECT_THAT(log.unlogged_paths, ElementsAre("/a", "/b"));
}

TEST(ServerFlags, NeverLeaveTlsHalfOn) {
  for (const char* flag : {"--ssl-keyfile=k", "--ssl-certfile=", "--ssl-cert-reqs=2", "--ssl-ca-certs=a"}) {
    EXPECT_THAT([&] { server_options({flag}); }, fails_with("--ssl-certfile")) << flag;
  }
  std::vector<std::string> flags = {"--ssl-certfile=c", "--ssl-cert-reqs=2"};
  EXPECT_THAT([&] { server_options(flags); }, fails_with("needs --ssl-ca-certs"));
  flags.emplace_back("--ssl-ca-certs=a");
  EXPECT_EQ(server_options(flags).tls.client_certificate, TlsOptions::ClientCertificate::required);
}

TEST(Serve, LogsNoPromptAndNoKey) {
  Program server =
      serving({"--enable-log-requests", "--enable-log-outputs"}, {"/usr/bin/env", "VLLM_API_KEY=secret-key"});
  const int port = port_of(server);
  const auto status = [port](const char* path, std::string_view body, const char* key = "secret-key") {
    return HttpClient(port).request(path, body, std::string("x-api-key: ") + key + "\r\n").status;
  };
  EXPECT_EQ(status("/v1/completions?secret", R"({"prompt": "a secret"})"), 200);
  EXPECT_EQ(status("/v1/completions", R"({"prompt": "a secret"})", "secret-guess"), 401);
  EXPECT_EQ(status("/v1/completions", R"({"prompt": "a secret)"), 400);
  EXPECT_EQ(
      status("/v1/chat/completions", R"({"messages": [{"role": "user", "content": [{"type": "secret"}]}]})"),
      400);
  server.signal(SIGTERM);
  EXPECT_THAT(server.wait().err, AllOf(says("status=200", "status=401"), Not(HasSubstr("secret"))));
}

TEST(Serve, ASignalLetsOpenRequestsFinishAndExitsWith0) {
  for (const int signal : {SIGINT, SIGTERM}) {
    Program server = serving();
    const int port = port_of(server);
    const HttpClient idle(port);
    HttpClient open(port);
    open.begin_upload("/v1/completions", R"({"prompt": [1], "max_tokens": 50, "ignore_eos": true})");

    server.signal(signal);
    server.await_log("Finishing 1 open request");
    EXPECT_EQ(HttpClient(port).request("/health").status, 503);
    EXPECT_THAT(open.finish_upload().body, HasSubstr(R"("completion_tokens":50)"));
    const Outcome outcome = server.wait();
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.err, Not(HasSubstr("error")));
  }
}

TEST(Serve, DrainingEndsAtItsBound) {
  Program server = serving({"--shutdown-timeout", "0.1", "--max-num-seqs", "1"});
  HttpClient client(port_of(server));
  client.send_request("/v1/completions", kEndlessStream);
  client.receive_head();
  server.signal(SIGTERM);
  EXPECT_THAT(client.receive_chunks(), HasSubstr("shut down"));
  EXPECT_EQ(server.wait().status, 0);
}

TEST(Serve, ASecondSignalStopsAtOnce) {
  Program server = serving({"--shutdown-timeout", "1000", "--client-timeout", "1000"});
  HttpClient open(port_of(server));
  open.begin_upload("/v1/completions", kEndlessStream);
  server.signal(SIGTERM);
  server.await_log("another signal");
  std::this_thread::sleep_for(200ms);  // an earlier one would be taken for an echo of the first
  server.signal(SIGINT);
  EXPECT_EQ(open.receive_until_closed(), "");
  EXPECT_EQ(server.wait().status, 0);
}

TEST(Serve, HoldsAThousandStreamsThoughItStartsWithFewDescriptors) {
  if (!allow_descriptors(1100)) GTEST_SKIP() << "the hard limit on descriptors is too low";
  const Program server =
      serving({"--max-num-seqs", "1", "--client-timeout", "1000"}, {"/usr/bin/prlimit", "--nofile=256:"});
  const int port = port_of(server);
  std::optional<HttpClient> ahead_of_all(port);
  ahead_of_all->send_request(
      "/v1/completions",
      R"({"prompt": [1], "n": 24, "max_tokens": 4000, "ignore_eos": true, "stream": true})");
  ahead_of_all->receive_head();
  std::deque<HttpClient> clients;
  for (int i = 0; i < 1000; ++i) {
    clients.emplace_back(port).send_request("/v1/completions",
                                            R"({"prompt": [1], "max_tokens": 3, "stream": true})");
  }
  for (HttpClient& client : clients) ASSERT_EQ(client.receive_head().status, 200);
  ahead_of_all.reset();
  for (HttpClient& client : clients) ASSERT_THAT(client.receive_chunks(), EndsWith("[DONE]\n\n"));
}

TEST(Serve, OutOfDescriptorsIdleClientsMakeRoom) {
  const Program server = serving({"--client-timeout", "1000"}, {"/usr/bin/prlimit", "--nofile=40"});
  const int port = port_of(server);
  HttpClient open(port);
  open.begin_upload("/v1/completions", R"({"prompt": [1]})");
  std::deque<HttpClient> idle;
  for (int i = 0; i < 40; ++i) idle.emplace_back(port);
  EXPECT_EQ(HttpClient(port).request("/health").status, 200);
  EXPECT_THAT(server.await_log("cannot accept"), AllOf(HasSubstr("open files"), HasSubstr("ulimit")));
  EXPECT_EQ(open.finish_upload().status, 200);
}

}  // namespace
}  // namespace moraine::testing

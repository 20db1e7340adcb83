#include <gmock/gmock.h>
#include <sys/stat.h>

#include <csignal>
#include <deque>
#include <fstream>
#include <set>
#include <thread>

#include "base/json.h"
#include "program.h"
#include "support/errors.h"
#include "support/polling.h"
#include "support/processes.h"

// `moraine serve A B`: a router, and a process for each model.
namespace moraine::testing {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

constexpr const char* kCompletionsRoute = "/v1/completions";
constexpr const char* kKeyOfAnn = "x-api-key: ann-secret\r\n";
constexpr const char* kKeyOfBob = "x-api-key: bob-secret\r\n";

std::string short_request(std::string_view model, std::string_view more = "") {
  return fmt::format(
      R"({{"model": "{}", "prompt": [9, 8, 7], "max_tokens": 6, "temperature": 0, "logprobs": 1{}}})", model,
      more);
}

std::string endless_request(std::string_view model, bool streams = true) {
  return fmt::format(
      R"({{"model": "{}", "prompt": [1], "n": 256, "max_tokens": 4000, "ignore_eos": true, "stream": {}}})",
      model, streams);
}

bool is_running(pid_t pid) {
  const std::string status = proc_file(pid, "status");
  return !status.empty() && status.find("zombie") == status.npos;
}

class SeveralModels : public ::testing::Test {
 protected:
  // "b" is a copy with other answers, which a test may damage.
  SeveralModels() {
    copy.copy_fixture("models/qwen3");
    Json settings = read_json(copy.path() / "config.json");
    settings["rms_norm_eps"] = 0.5;
    copy.write("config.json", to_text(settings));
  }

  std::string config(std::string_view top = "", std::string_view more_for_b = "") const {
    return files.write("models.yaml", fmt::format(R"(port: 0
threads: 1
max-num-seqs: 1
{0}
models:
  - model: {1}
    served-model-name: [a, also-a]
    max-model-len: 4096
  - model: {2}
    served-model-name: b
    {3}
  - {{model: {1}, served-model-name: c, max-model-len: 64}}
)",
                                                  top, tiny_model(), copy.path().string(), more_for_b));
  }

  void start(std::string_view top = "", const std::vector<std::string>& launcher = {}) {
    port =
        port_of(server.emplace(std::vector<std::string>{"serve", "--config", config(top)}, "", -1, launcher));
  }

  HttpResponse ask(std::string_view path, std::string_view body = {}, std::string_view headers = {}) const {
    return HttpClient(port).request(path, body, headers);
  }

  Json answer(std::string_view path, std::string_view body = {}, std::string_view headers = {}) const {
    return parse_json(ask(path, body, headers).body, "the reply");
  }

  double metric(const std::string& name, std::string_view model) const {
    return read_metric(port, name, fmt::format(R"(model_name="{}")", model));
  }

  std::string loaded() const {
    std::string names;
    for (const char* name : {"a", "b", "c"}) names += metric("moraine:model_loaded", name) == 1 ? name : "";
    return names;
  }

  pid_t process_of(const std::string& model) const {
    for (const pid_t pid : descendants_of(server->pid())) {
      if (proc_file(pid, "cmdline").ends_with(std::string(1, '\0') + model + '\0')) return pid;
    }
    throw Error("{} has no process", model);
  }

  // One that is under way until it is closed.
  std::unique_ptr<HttpClient> open_stream(std::string_view model) const {
    auto client = std::make_unique<HttpClient>(port);
    client->send_request(kCompletionsRoute, endless_request(model));
    EXPECT_EQ(client->receive_head().status, 200);
    EXPECT_THAT(client->receive_chunk(), HasSubstr("choices"));
    return client;
  }

  std::string log_at_end() {
    server->signal(SIGTERM);
    const Outcome outcome = server->wait();
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.err;
  }

  const TempDir files;
  const TempDir copy;
  std::optional<Program> server;
  int port = 0;
};

TEST_F(SeveralModels, EachAnswersAsItDoesAlone) {
  const std::vector<std::string> models = {tiny_model(), copy.path()};
  port = port_of(server.emplace(std::vector<std::string>{"serve", models[0], models[1], "--port", "0"}));
  for (const std::string& model : models) {
    const Program alone({"serve", model, "--port", "0", "--threads", "1"});
    const Json expected =
        parse_json(HttpClient(port_of(alone)).request(kCompletionsRoute, short_request(model)).body, "");
    const Json reply = answer(kCompletionsRoute, short_request(model));
    EXPECT_EQ(reply.at("model"), model);
    EXPECT_EQ(reply.at("choices"), expected.at("choices"));
    const std::string bad = short_request(model, R"(, "top_p": 7)");
    EXPECT_EQ(ask(kCompletionsRoute, bad).body,
              HttpClient(port_of(alone)).request(kCompletionsRoute, bad).body);
  }
}

TEST_F(SeveralModels, RequestsGoByName) {
  start();
  std::vector<std::string> names;
  const Json list = answer("/v1/models");
  for (const Json& card : list.at("data")) names.push_back(card.at("id"));
  EXPECT_THAT(names, ElementsAre("a", "also-a", "b", "c"));
  EXPECT_EQ(answer("/v1/models/c").at("max_model_len"), 64);
  EXPECT_EQ(answer(kCompletionsRoute, short_request("also-a")).at("model"), "a");
  EXPECT_EQ(answer(kCompletionsRoute, R"({"prompt": [1]})").at("model"), "a");
  EXPECT_EQ(answer("/tokenize", R"({"model": "c", "prompt": "Hi"})").at("max_model_len"), 64);

  for (const HttpResponse& unknown :
       {ask(kCompletionsRoute, short_request("d")), ask("/v1/models/d"), ask("/tokenizer_info?model=d")}) {
    EXPECT_EQ(unknown.status, 404);
    EXPECT_THAT(unknown.body, says("model_not_found", R"(\"a\", \"b\", \"c\")"));
  }
  for (const char* body : {"{", "[]", R"({"model": 1})"}) EXPECT_EQ(ask(kCompletionsRoute, body).status, 400);
  EXPECT_THAT(ask("/v1/nothing").body, says("there is no route"));
  EXPECT_EQ(ask("/v1/models", "{}").status, 405);
}

TEST_F(SeveralModels, WithoutANameARequestGoesToTheFirstThatIsMadeForItsRoute) {
  const auto pooler = [](const char* name, const char* model) {
    return Json{
        {"model", fixture(model)}, {"served-model-name", name}, {"tokenizer", fixture("tokenizers/bert")}};
  };
  const Json models = {pooler("score", "pooling/bert-cross-encoder"),
                       pooler("embed", "pooling/bert-mean"),
                       {{"model", tiny_model()}, {"served-model-name", "chat"}},
                       copy.path()};
  const std::string file =
      files.write("rag.yaml", to_text({{"port", 0}, {"threads", 1}, {"models", models}}));
  port = port_of(server.emplace(std::vector<std::string>{"serve", "--config", file}));
  EXPECT_EQ(answer("/v1/rerank", R"({"query": "a", "documents": ["b", "c"]})").at("model"), "score");
  EXPECT_EQ(answer(kCompletionsRoute, R"({"prompt": "a"})").at("model"), "chat");
  EXPECT_EQ(answer("/v1/embeddings", R"({"input": [[5, 6, 7], [8, 9]]})").at("model"), "embed");
  EXPECT_EQ(ask(kCompletionsRoute, short_request("embed")).status, 400);

  EXPECT_EQ(metric("vllm:prompt_tokens_total", "embed"), 5);
  EXPECT_EQ(metric("vllm:generation_tokens_total", "embed"), 0);
  EXPECT_EQ(metric("vllm:e2e_request_latency_seconds_count", "embed"), 2);
  EXPECT_THAT(server->await_log("route=/v1/embeddings"),
              says("model=embed status=200 prompt_tokens=5 ", "finish=stop"));
}

TEST_F(SeveralModels, ARequestThatCanOnlyFailLoadsNoModel) {
  const std::string embedder = fixture("pooling/bert-mean");
  const std::string tokenizer = fixture("tokenizers/bert");
  const Json models = {{{"model", tiny_model()}, {"served-model-name", "a"}},
                       {{"model", embedder}, {"served-model-name", "b"}, {"tokenizer", tokenizer}},
                       {{"model", tiny_model()}, {"served-model-name", "c"}}};
  const std::string file =
      files.write("one-at-a-time.yaml",
                  to_text({{"port", 0}, {"threads", 1}, {"max-loaded-models", 1}, {"models", models}}));
  port = port_of(server.emplace(std::vector<std::string>{"serve", "--config", file}));
  const Program b({"serve", embedder, "--tokenizer", tokenizer, "--served-model-name", "b", "--port", "0"});
  const Program c(on_tiny_model("serve", {"--served-model-name", "c", "--port", "0"}));
  const std::tuple<const Program&, const char*, std::string, int> cases[] = {
      {c, "/v1/completions?model=c", "", 405},
      {b, "/v1/embeddings", "", 405},
      {b, kCompletionsRoute, short_request("b"), 400},
      {c, "/v1/embeddings", R"({"model": "c", "input": "a"})", 400},
      {c, "/v1/nothing", "", 404},
  };
  for (const auto& [alone, path, body, status] : cases) {
    const HttpResponse refusal = ask(path, body);
    EXPECT_EQ(refusal.status, status) << path;
    EXPECT_EQ(refusal.body, HttpClient(port_of(alone)).request(path, body).body);
    EXPECT_EQ(loaded(), "a") << path;
  }
}

TEST_F(SeveralModels, AnAdapterIsListedAndFoundByItsName) {
  const std::string adapter = fixture("lora/qwen3");
  port = port_of(server.emplace(std::vector<std::string>{
      "serve", "--config", config("max-loaded-models: 1", "lora-modules: tuned=" + adapter)}));
  EXPECT_EQ(answer("/v1/models").at("data").at(3), answer("/v1/models/tuned"));
  EXPECT_EQ(answer("/v1/models/tuned").at("parent"), "b");
  const Json tuned = answer(kCompletionsRoute, short_request("tuned"));
  EXPECT_EQ(tuned.at("model"), "tuned");
  EXPECT_NE(tuned.at("choices"), answer(kCompletionsRoute, short_request("b")).at("choices"));

  const auto outcome = [&](const std::string& module) {
    return run_program({"serve", "--config", config("max-loaded-models: 1", "lora-modules: " + module)});
  };
  expect_failure(outcome("c=" + adapter), 2, R"(model 2 has the name "c" too)");
  expect_failure(outcome("tuned=" + fixture("lora/gpt-oss").string()), 1, "model 2 of 3: ");
}

TEST_F(SeveralModels, ABurstOfRequestsAndLargeBodiesPass) {
  start();
  const std::string padding = fmt::format(R"(, "user": "{}")", std::string(3 << 20, 'x'));
  EXPECT_EQ(ask(kCompletionsRoute, short_request("b", padding)).status, 200);

  // More than the process's socket holds.
  const pid_t stopped = process_of("a");
  kill(stopped, SIGSTOP);
  std::deque<HttpClient> clients;
  for (int i = 0; i < 400; ++i) {
    clients.emplace_back(port).send_request(kCompletionsRoute, short_request("a"));
  }
  EXPECT_EQ(ask(kCompletionsRoute, short_request("b")).status, 200);
  kill(stopped, SIGCONT);
  for (HttpClient& client : clients) ASSERT_EQ(client.receive().status, 200);
}

TEST_F(SeveralModels, AClientThatLeavesFreesItsRequest) {
  start();
  for (const bool streams : {true, false}) {
    std::optional<HttpClient> client(port);
    client->send_request(kCompletionsRoute, endless_request("b", streams));
    wait_until([&] { return metric("vllm:num_requests_running", "b") == 1; });
    client.reset();
    wait_until([&] {
      return metric("vllm:num_requests_running", "b") + metric("vllm:num_requests_waiting", "b") == 0;
    });
  }
  EXPECT_THAT(log_at_end(), AllOf(ContainsRegex("model=b status=200 [^\n]*finish=abort"),
                                  ContainsRegex("model=b status=499 [^\n]*finish=abort")));
}

TEST_F(SeveralModels, EachRequestHasOneLineInTheLog) {
  start();
  EXPECT_THAT(ask(kCompletionsRoute, short_request("b"), "X-Request-Id: first\r\n").head,
              HasSubstr("Id: first"));
  ask(kCompletionsRoute, short_request("d"), "X-Request-Id: second\r\n");
  ask("/metrics");
  std::vector<std::string> lines;
  std::istringstream log(log_at_end());
  for (std::string line; std::getline(log, line);) {
    if (line.find(" request id=") != line.npos) lines.push_back(line);
  }
  EXPECT_THAT(lines, ::testing::UnorderedElementsAre(
                         says("id=first client=127.0.0.1 method=POST route=/v1/completions model=b "
                              "status=200 prompt_tokens=3"),
                         says("id=second client=127.0.0.1", "status=404 finish=refused")));
}

TEST_F(SeveralModels, MetricsAreOneValidText) {
  start();
  ask(kCompletionsRoute, short_request("b"));
  ask(kCompletionsRoute, short_request("d"));
  EXPECT_EQ(metric("vllm:prompt_tokens_total", "a"), 0);
  EXPECT_EQ(metric("vllm:prompt_tokens_total", "b"), 3);
  EXPECT_EQ(metric("http_requests_total", "b"), 1);
  EXPECT_EQ(metric("http_requests_total", ""), 1);

  std::set<std::string> seen;
  std::string family;
  std::istringstream text(ask("/metrics").body);
  for (std::string line; std::getline(text, line);) {
    ASSERT_TRUE(seen.insert(line.starts_with('#') ? line : line.substr(0, line.rfind(' '))).second) << line;
    if (line.starts_with("# TYPE ")) family = line.substr(7, line.rfind(' ') - 7);
    if (line.starts_with('#')) continue;
    ASSERT_THAT(line, AllOf(::testing::StartsWith(family), HasSubstr("model_name=")));
  }
  EXPECT_GT(seen.size(), 300);
}

TEST_F(SeveralModels, KeysStayInTheRouterAndKeepTenantsApart) {
  start("api-key: [ann-secret, bob-secret]", {"/usr/bin/env", "VLLM_API_KEY=unused-secret"});
  const std::string request = fmt::format(R"({{"model": "b", "prompt": {}}})", to_text(std::vector(40, 5)));
  const auto num_cached = [&](const std::string& headers) {
    return answer(kCompletionsRoute, request, headers)
        .at("usage")
        .at("prompt_tokens_details")
        .at("cached_tokens");
  };
  EXPECT_EQ(ask(kCompletionsRoute, request, "tenant: \r\n").status, 401);
  EXPECT_EQ(num_cached(kKeyOfAnn), 0);
  EXPECT_EQ(num_cached(kKeyOfBob), 0);
  EXPECT_EQ(num_cached(kKeyOfAnn), 32);
  EXPECT_THAT(ask("/metrics", "", kKeyOfAnn).body, Not(HasSubstr("moe_dispatch_bytes_total")));

  const pid_t process = process_of("b");
  EXPECT_THAT(proc_file(process, "cmdline") + proc_file(process, "environ"), Not(HasSubstr("secret")));
  const std::string listening = proc_file(process, "net/tcp") + proc_file(process, "net/tcp6");
  for (const auto& descriptor : std::filesystem::directory_iterator(fmt::format("/proc/{}/fd", process))) {
    std::error_code closed;
    const std::string target = read_symlink(descriptor, closed);
    if (!target.starts_with("socket:[")) continue;
    EXPECT_THAT(listening, Not(HasSubstr(" " + target.substr(8, target.size() - 9) + " ")));
  }
}

TEST_F(SeveralModels, TheOnlyKeySeesTheRoutingOfExperts) {
  start("api-key: ann-secret");
  EXPECT_THAT(ask("/metrics", "", kKeyOfAnn).body, HasSubstr("moe_dispatch_bytes_total"));
  EXPECT_THAT(ask("/metrics").body, Not(HasSubstr("moe_dispatch_bytes_total")));
}

TEST_F(SeveralModels, StoredResponsesOutlastTheirModelAndStayPrivate) {
  start("api-key: [ann-secret, bob-secret]\nmax-loaded-models: 1");
  const Json first =
      answer("/v1/responses", R"({"model": "b", "input": "Hi", "max_output_tokens": 16})", kKeyOfAnn);
  const std::string id = first.at("id");
  const auto go_on = [&](std::string_view model, const char* key) {
    return answer(
        "/v1/responses",
        fmt::format(
            R"({{"model": {}, "input": "On", "max_output_tokens": 16, "previous_response_id": "{}"}})", model,
            id),
        key);
  };
  const Json elsewhere = go_on(R"("a")", kKeyOfAnn);
  EXPECT_EQ(elsewhere.at("model"), "a");
  const std::string items =
      fmt::format("/v1/responses/{}/input_items", elsewhere.at("id").get<std::string>());
  EXPECT_EQ(answer(items, "", kKeyOfAnn).at("data").size(), 2 + first.at("output").size());
  EXPECT_EQ(answer("/v1/responses/" + id, "", kKeyOfAnn), first);
  EXPECT_EQ(loaded(), "a");
  EXPECT_EQ(go_on("null", kKeyOfAnn).at("model"), "b");
  const std::string reference = fmt::format(
      R"({{"model": "b", "max_output_tokens": 16, "input": [{{"role": "user", "content": "Hi"}}, {{"id": {}}}]}})",
      to_text(first.at("output").at(0).at("id")));
  EXPECT_EQ(ask("/v1/responses", reference, kKeyOfAnn).status, 200);

  EXPECT_EQ(ask("/v1/responses", reference, kKeyOfBob).status, 404);
  EXPECT_EQ(go_on(R"("b")", kKeyOfBob).at("error").at("code"), "previous_response_not_found");
  for (const auto& [key, status] : {std::pair{kKeyOfBob, 404}, {kKeyOfAnn, 200}, {kKeyOfAnn, 404}}) {
    EXPECT_EQ(ask("/v1/responses/" + id, "", key).status, status);
    HttpClient client(port);
    client.send(fmt::format("DELETE /v1/responses/{} HTTP/1.1\r\n{}\r\n", id, key));
    EXPECT_EQ(client.receive().status, status);
  }
}

TEST_F(SeveralModels, TheOneThatHasBeenIdleLongestLeaves) {
  // A tiny model is counted as a little over 200 MiB.
  for (const char* bound : {"max-loaded-models: 2", "total-memory-bytes: 550M"}) {
    start(bound);
    EXPECT_EQ(loaded(), "ab");
    EXPECT_EQ(answer("/v1/models/c").at("max_model_len"), 64);
    for (const auto& [model, after] :
         {std::pair{"a", "ab"}, {"c", "ac"}, {"b", "bc"}, {"c", "bc"}, {"a", "ac"}}) {
      EXPECT_EQ(answer(kCompletionsRoute, short_request(model)).at("model"), model);
      EXPECT_EQ(loaded(), after);
      EXPECT_EQ(descendants_of(server->pid()).size(), 2);
    }
    EXPECT_EQ(metric("moraine:model_loads_total", "a"), 2);
    EXPECT_EQ(metric("moraine:model_failures_total", "a"), 0);
  }
}

TEST_F(SeveralModels, ABusyModelStaysButCannotKeepAnotherOutForEver) {
  start("max-loaded-models: 1");
  std::unique_ptr<HttpClient> stream = open_stream("a");
  HttpClient for_b(port);
  for_b.send_request(kCompletionsRoute, short_request("b"));
  wait_until([&] { return metric("moraine:num_requests_waiting_for_load", "b") == 1; });
  HttpClient for_a(port);
  for_a.send_request(kCompletionsRoute, short_request("a"));
  wait_until([&] { return metric("moraine:num_requests_waiting_for_load", "a") == 1; });
  EXPECT_EQ(loaded(), "a");
  EXPECT_THAT(stream->receive_chunk(), Not(HasSubstr("error")));

  stream.reset();
  EXPECT_EQ(for_b.receive().status, 200);
  EXPECT_EQ(for_a.receive().status, 200);
  EXPECT_EQ(metric("moraine:model_loads_total", "a"), 2);
}

TEST_F(SeveralModels, TheWaitForALoadHasADeadline) {
  start("max-loaded-models: 1\nmodel-load-timeout: 0.05");
  std::unique_ptr<HttpClient> stream = open_stream("a");
  const HttpResponse late = ask(kCompletionsRoute, short_request("b"));
  EXPECT_EQ(late.status, 503);
  EXPECT_THAT(late.head + late.body, says("Retry-After", "--model-load-timeout"));
  stream.reset();
  EXPECT_EQ(ask(kCompletionsRoute, short_request("a")).status, 200);
  EXPECT_EQ(metric("moraine:model_loads_total", "a"), 1);
}

TEST_F(SeveralModels, ACrashFailsOnlyItsOwnRequestsAndTheModelComesBack) {
  start();
  const std::unique_ptr<HttpClient> other = open_stream("a");
  const std::unique_ptr<HttpClient> stream = open_stream("b");
  std::map<std::string, HttpClient> waiting;
  for (
      const auto& [path, body] :
      {std::pair{kCompletionsRoute, R"({"model": "b", "prompt": [1]})"},
       {"/v1/responses", R"({"model": "b", "input": "Hi", "stream": true})"},
       {"/v1/messages",
        R"({"model": "b", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 9, "stream": true})"}}) {
    waiting.emplace(path, port).first->second.send_request(path, body);
  }
  for (const char* path : {"/v1/responses", "/v1/messages"}) waiting.at(path).receive_head();
  const std::string probe = short_request("c");
  ask(kCompletionsRoute, probe);  // which takes longer than the router does to pass the others on
  kill(process_of("b"), SIGKILL);

  EXPECT_THAT(stream->receive_chunks(), EndsWith("\"code\":\"model_failed\"}}\n\ndata: [DONE]\n\n"));
  EXPECT_THAT(waiting.at("/v1/responses").receive_chunks(), says("event: error\n", R"("type":"error")"));
  EXPECT_THAT(waiting.at("/v1/messages").receive_chunks(), says("event: error\n", "api_error"));
  const HttpResponse whole = waiting.at(kCompletionsRoute).receive();
  EXPECT_EQ(whole.status, 500);
  EXPECT_THAT(whole.body, says(R"(the model \"b\" failed)"));
  EXPECT_THAT(server->await_log(R"(the model "b" has failed)"), HasSubstr("signal 9"));
  EXPECT_THAT(server->await_log("model=b status=500"), HasSubstr("finish=error"));

  EXPECT_EQ(ask("/health").status, 200);
  EXPECT_EQ(metric("vllm:num_requests_running", "a"), 1);
  wait_until([&] { return loaded() == "abc"; });
  EXPECT_EQ(ask(kCompletionsRoute, short_request("b")).status, 200);
  EXPECT_EQ(metric("moraine:model_failures_total", "b"), 1);
}

TEST_F(SeveralModels, AModelThatIsStuckIsKilledAndComesBack) {
  start("stall-timeout: 0.5");
  const pid_t stuck = process_of("b");
  kill(stuck, SIGSTOP);
  EXPECT_EQ(ask(kCompletionsRoute, short_request("b")).status, 500);
  EXPECT_THAT(server->await_log(R"(the model "b" has failed)"), HasSubstr("--stall-timeout"));
  EXPECT_FALSE(is_running(stuck));
  EXPECT_EQ(ask(kCompletionsRoute, short_request("b")).status, 200);
}

TEST_F(SeveralModels, ALoadMayBeSlowButItsProcessMustRun) {
  // The router reads the template once as it checks the flags, and then the model's process waits for it.
  const std::filesystem::path pipe = files.path() / "template.jinja";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  const auto start_loading_b = [&](const std::string& top) {
    server.emplace(std::vector<std::string>{
        "serve", "--config", config("stall-timeout: 0.5\n" + top, "chat-template: " + pipe.string())});
    std::ofstream(pipe) << "{{ messages[0].content }}";
  };
  const auto process_of_b = [&] { return std::stoi(server->await_log("Loading b in process ")); };

  start_loading_b("");
  kill(process_of_b(), SIGSTOP);
  EXPECT_THAT(server->await_log(R"(the model "b" cannot be loaded)"), HasSubstr("--stall-timeout"));
  EXPECT_EQ(server->wait().status, 1);

  start_loading_b("max-loaded-models: 1");
  port = port_of(*server);
  HttpClient client(port);
  client.send_request(kCompletionsRoute, short_request("b"));
  const pid_t loading = process_of_b();
  std::this_thread::sleep_for(std::chrono::seconds(1));
  ASSERT_TRUE(is_running(loading));
  kill(loading, SIGSTOP);
  const HttpResponse refused = client.receive();
  EXPECT_EQ(refused.status, 503);
  EXPECT_THAT(refused.body, HasSubstr("--stall-timeout"));
}

TEST_F(SeveralModels, ALoadThatFailsSaysWhyAndIsTriedAgainLater) {
  const std::string model = copy.path();
  port = port_of(server.emplace(std::vector<std::string>{"serve", model, model + "/", "--port", "0"}));
  const std::filesystem::path weights = copy.path() / "model.safetensors";
  rename(weights, files.path() / "weights");
  kill(process_of(model), SIGKILL);
  server->await_log("cannot be loaded");
  const HttpResponse refused = ask(kCompletionsRoute, short_request(model));
  EXPECT_EQ(refused.status, 503);
  EXPECT_THAT(refused.body, says("cannot be loaded", "safetensors"));
  EXPECT_EQ(ask("/health").status, 200);
  EXPECT_EQ(ask(kCompletionsRoute, short_request(model + "/")).status, 200);

  kill(process_of(model + "/"), SIGKILL);
  wait_until([&] { return ask("/health").status == 503; });
  rename(files.path() / "weights", weights);
  wait_until([&] { return ask(kCompletionsRoute, short_request(model)).status == 200; });
  EXPECT_EQ(ask("/health").status, 200);
  EXPECT_THAT(log_at_end(), says("again in 0 s", "again in 1 s"));
}

TEST_F(SeveralModels, TheirProcessesDieWithTheRouter) {
  start();
  const std::vector<pid_t> processes = descendants_of(server->pid());
  ASSERT_EQ(processes.size(), 3);
  kill(processes[0], SIGSTOP);  // so that it cannot notice by itself
  server->signal(SIGKILL);
  wait_until([&] { return std::ranges::none_of(processes, is_running); });
}

TEST_F(SeveralModels, ASignalToAllLetsOpenRequestsFinish) {
  start("max-loaded-models: 2");
  HttpClient open(port);
  open.begin_upload(kCompletionsRoute, short_request("c"));
  const std::vector<pid_t> processes = descendants_of(server->pid());
  for (const pid_t process : processes) kill(process, SIGTERM);
  server->signal(SIGTERM);
  server->await_log("Finishing 1 open request");
  EXPECT_EQ(ask("/health").status, 503);
  EXPECT_EQ(open.finish_upload().status, 200);
  const Outcome outcome = server->wait();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, Not(HasSubstr("error")));
  EXPECT_TRUE(std::ranges::none_of(processes, is_running));
}

TEST_F(SeveralModels, DrainingEndsAtItsBound) {
  start("shutdown-timeout: 0.05\nmax-loaded-models: 1");
  const std::unique_ptr<HttpClient> stream = open_stream("a");
  HttpClient waiting(port);
  waiting.send_request(kCompletionsRoute, short_request("b"));
  wait_until([&] { return metric("moraine:num_requests_waiting_for_load", "b") == 1; });
  server->signal(SIGTERM);
  EXPECT_THAT(stream->receive_chunks(), HasSubstr("shut down"));
  EXPECT_EQ(waiting.receive().status, 503);
  EXPECT_EQ(server->wait().status, 0);
}

TEST_F(SeveralModels, APrefixOnDiskOutlastsAnUnloading) {
  start("max-loaded-models: 1\nprefix-cache-dir: " + (files.path() / "prefixes").string());
  const std::string request = fmt::format(R"({{"model": "a", "prompt": {}}})", to_text(std::vector(40, 5)));
  ask(kCompletionsRoute, request);
  ask(kCompletionsRoute, short_request("b"));
  EXPECT_EQ(answer(kCompletionsRoute, request).at("usage").at("prompt_tokens_details").at("cached_tokens"),
            32);
}

TEST_F(SeveralModels, TheLineOverrulesAModelsFlagsAndThoseTheCommonOnes) {
  const auto lengths = [&](std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(),
                     {"serve", "--config", config("max-model-len: 100\nmax-loaded-models: 1")});
    port = port_of(server.emplace(arguments));
    return std::vector<int>{answer("/v1/models/b").at("max_model_len"),
                            answer("/v1/models/c").at("max_model_len")};
  };
  EXPECT_THAT(lengths({}), ElementsAre(100, 64));
  EXPECT_THAT(lengths({"--max_model_len=32", "--enable-log-requests"}), ElementsAre(32, 32));
}

TEST_F(SeveralModels, AListOfOneIsServedAsOneModel) {
  const std::string file = files.write("one.yaml", fmt::format("port: 0\nmodels:\n  - {}\n", tiny_model()));
  port = port_of(server.emplace(std::vector<std::string>{"serve", "--config", file}));
  EXPECT_EQ(ask(kCompletionsRoute, short_request(tiny_model())).status, 200);
  EXPECT_THAT(descendants_of(server->pid()), IsEmpty());
}

TEST_F(SeveralModels, AMistakeIsToldAtTheStartEvenForAModelThatWouldLoadLater) {
  const auto outcome = [&](const std::string& flag_of_b) {
    return run_program({"serve", "--config", config("max-loaded-models: 1", flag_of_b)});
  };
  expect_failure(outcome("max-modle-len: 5"), 2, "line 11 of");
  expect_failure(outcome("dtype: int3"), 2, "model 2 of 3: --dtype");
  expect_failure(outcome("api-key: other"), 2, "--api-key is for the whole server");
  expect_failure(outcome("served-model-name: also-a"), 2, R"(model 1 has the name "also-a" too)");
  expect_failure(outcome("max-model-len: 100M"), 1, "model 2 of 3: --max-model-len");
  expect_failure(outcome("chat-template: absent.jinja"), 1, "absent.jinja");
  expect_failure(outcome("kv-cache-memory-bytes: 1T"), 1, "model 2 of 3: a cache of");
  expect_failure(outcome("weight-cache-dir: /dev/null/below"), 1, "/dev/null/below");
  remove(copy.path() / "model.safetensors");
  expect_failure(outcome(""), 1, "model 2 of 3: ");

  expect_failure(run_program({"serve", tiny_model(), tiny_model()}), 2, "its own served-model-name");
  expect_failure(run_program({"serve", tiny_model(), "--config", config()}), 2, "lists the models");
  expect_failure(run_program({"serve", tiny_model(), "--threads", "1", copy.path()}), 2,
                 "belongs to no flag");
  expect_failure(run_program({"serve", "--config", files.write("none.yaml", "models: []")}), 2,
                 "a list of models");
  expect_failure(run_program({"chat", "--config", config()}), 2, "only `moraine serve` takes");
  expect_failure(run_program({"routed-model"}), 1, "use `moraine serve A B`");
}

TEST_F(SeveralModels, OneMayHaveRanksOfItsOwn) {
  const std::vector<std::string> arguments = {"serve", "--config", config("", "tensor-parallel-size: 2")};
  port = port_of(
      server.emplace(arguments, "", -1, std::vector<std::string>{"/usr/bin/env", "PATH=/usr/bin:/bin"}));
  EXPECT_EQ(ask(kCompletionsRoute, short_request("b")).status, 200);
  const std::vector<pid_t> processes = descendants_of(server->pid());
  EXPECT_GT(processes.size(), 4);
  server->signal(SIGKILL);
  wait_until([&] { return std::ranges::none_of(processes, is_running); });
}

}  // namespace
}  // namespace moraine::testing

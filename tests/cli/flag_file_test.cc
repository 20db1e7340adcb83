#include <gmock/gmock.h>

#include "cli/flags/flags.h"
#include "cli/flags/server_flags.h"
#include "program.h"
#include "support/errors.h"

namespace moraine::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

struct Configured {
  ServerOptions server;
  EngineOptions engine;
  std::string model;
};

Configured configured(std::string_view yaml, std::vector<std::string> arguments = {"MODEL"}) {
  const TempDir folder;
  arguments.insert(arguments.end(), {"--config", folder.write("flags.yaml", yaml)});
  cli::CommandLine line("serve", "", std::move(arguments));
  ServerOptions server;
  cli::add_server_flags(line, server);
  cli::ServingFlags flags(line);
  line.parse();
  return {server, flags.engine().options, flags.model().name()};
}

constexpr std::string_view kManyForms = R"(# A comment
model: owner/name
host: "0.0.0.0"
port: 1
port: 6379  # the later counts
api-key: [007, "true", -dash]
allowed_origins:
  - https://a.example
max_model_len: 32_768
max-num-batched-tokens: 2K
enforce-eager: yes
enable-prefix-caching: False
enable-expert-parallel: false
trust-remote-code: off
quantization: null
cudagraph-capture-sizes: []
speculative-config:
  method: ngram
  num_speculative_tokens: 3
  enable_adaptive_verification: no
compilation-config: '{"max_cudagraph_capture_size": 8}'
)";

TEST(FlagFile, TakesVllmsFormsHoweverItIsSaved) {
  std::string from_windows = "\xEF\xBB\xBF---\r\n";
  for (const char byte : kManyForms) from_windows += byte == '\n' ? "\r\n" : std::string(1, byte);
  for (const std::string_view yaml : {kManyForms, std::string_view(from_windows)}) {
    const auto [server, engine, model] = configured(yaml, {});
    EXPECT_EQ(model, "owner/name");
    EXPECT_EQ(server.host, "0.0.0.0");
    EXPECT_EQ(server.port, 6379);
    EXPECT_THAT(server.api_keys, ElementsAre("007", "true", "-dash"));
    EXPECT_THAT(server.cors.origins, ElementsAre("https://a.example"));
    EXPECT_EQ(engine.model.max_model_len, 32768);
    EXPECT_EQ(engine.scheduler.max_num_batched_tokens, 2048);
    EXPECT_TRUE(engine.graphs.enforce_eager);
    EXPECT_FALSE(engine.cache.enable_prefix_caching);
    EXPECT_FALSE(engine.parallel.layout.expert_parallel);
    EXPECT_THAT(engine.model.quantization, IsEmpty());
    EXPECT_EQ(engine.speculation.value().num_tokens, 3);
    EXPECT_FALSE(engine.speculation.value().is_adaptive);
    EXPECT_EQ(engine.graphs.max_capture_size, 8);
  }
  EXPECT_EQ(configured("# nothing yet\n").model, "MODEL");
}

TEST(FlagFile, GivesWayToTheCommandLineFlagByFlag) {
  const auto [server, engine, model] =
      configured(kManyForms, {"other", "--port=2", "--api-key", "mine", "--no-enforce-eager", "-ep",
                              "--enable-prefix-caching", "--spec-method", "mtp"});
  EXPECT_EQ(model, "other");
  EXPECT_EQ(server.port, 2);
  EXPECT_EQ(server.host, "0.0.0.0");
  EXPECT_THAT(server.api_keys, ElementsAre("mine"));
  EXPECT_FALSE(engine.graphs.enforce_eager);
  EXPECT_TRUE(engine.cache.enable_prefix_caching);
  EXPECT_TRUE(engine.parallel.layout.expert_parallel);
  EXPECT_EQ(engine.speculation.value().num_tokens, 1);
}

TEST(FlagFile, NamesTheLineOfAMistakeAndRepeatsNoKey) {
  std::string bomb = "eplb-config:\n  k0: &k0 [a, a]\n";
  for (int i = 1; i < 60; ++i) bomb += fmt::format("  k{0}: &k{0} [*k{1}, *k{1}]\n", i, i - 1);
  const std::vector<std::pair<std::string, const char*>> cases = {
      {"port: 1\nmax-modle-len: 5",
       "flags.yaml: unknown flag --max-modle-len (did you mean --max-model-len?)"},
      {"port: 1\n\tapi-key: s3cret", "line 2 of"},
      {"api-key:s3cret", "such as `port: 8000`"},
      {"api-key=s3cret: 1", "line 1 of"},
      {"api-key: \"s3cret", "is not YAML"},
      {"api-key:\nport: 1", "gives --api-key no value"},
      {"api-key: ''", "is empty"},
      {"enforce-eager: s3cret", "must set --enforce-eager to true or false"},
      {"port: yes", "--port: expected an integer"},
      {"enable-return-routed-experts: true", "each token's experts"},
      {"config: other.yaml", "another file"},
      {"port: 1\n---\nport: 2", "more than one document"},
      {"[a]: 1", "no word"},
      {"eplb-config: &self {a: *self}", "too deeply"},
      {bomb, "too large"},
      {std::string("port: 1\0", 8), "is not text"},
  };
  for (const auto& [yaml, part] : cases) {
    EXPECT_THAT([&yaml = yaml] { configured(yaml); },
                ::testing::ThrowsMessage<Error>(::testing::AllOf(HasSubstr(part), Not(HasSubstr("3cret")))));
  }
  expect_failure(run_program(on_tiny_model("plan", {"--config", "absent.yaml"})), 1,
                 "cannot open absent.yaml");
}

TEST(FlagFile, WorksInEveryCommand) {
  const TempDir folder;
  const std::string yaml = folder.write("a.yml", "model: from-the-file\n");
  const std::vector<std::vector<std::string>> commands = {{"serve", "--port", "0"},
                                                          {"run-batch", "-i", "-"},
                                                          {"chat"},
                                                          {"inspect"},
                                                          {"plan"},
                                                          {"bench"},
                                                          {"perplexity", "--text", yaml},
                                                          {"quantize", "out", "--scheme", "w8a8-dynamic"}};
  for (std::vector<std::string> arguments : commands) {
    arguments.insert(arguments.end(), {"--config", yaml});
    expect_failure(run_program(arguments), 1, "there is no folder from-the-file");
  }
}

}  // namespace
}  // namespace moraine::testing

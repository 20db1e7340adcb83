#include <gmock/gmock.h>

#include <sstream>

#include "base/file.h"
#include "base/json.h"
#include "program.h"

// Faults that users of other servers have met, where only the whole program shows that they are absent.
namespace moraine::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

struct BatchRun {
  std::vector<Json> responses;
  std::string log;

  const Json& body(size_t line) const { return responses.at(line).at("body"); }
  const Json& choice(size_t line) const { return body(line).at("choices").at(0); }
};

using BatchLines = std::vector<std::pair<const char*, Json>>;

BatchRun run_lines(const std::filesystem::path& model, const BatchLines& lines,
                   std::vector<std::string> flags = {}) {
  std::string input;
  for (const auto& [url, body] : lines) {
    input += to_text({{"custom_id", "a"}, {"method", "POST"}, {"url", url}, {"body", body}}) + "\n";
  }
  flags.insert(flags.begin(), {"run-batch", model, "-i", "-", "--threads", "1"});
  const Outcome outcome = run_program(flags, input);
  const bool has_answer = outcome.out.find(R"("status_code":200)") != std::string::npos;
  EXPECT_EQ(outcome.status, has_answer ? 0 : 1) << outcome.err;
  BatchRun run{.log = outcome.err};
  std::istringstream output(outcome.out);
  for (std::string line; std::getline(output, line);) {
    run.responses.push_back(parse_json(line, "a reply")["response"]);
  }
  return run;
}

BatchLines::value_type greedy_line(const std::vector<int>& prompt, int max_tokens) {
  return {"/v1/completions",
          {{"prompt", prompt},
           {"max_tokens", max_tokens},
           {"temperature", 0},
           {"ignore_eos", true},
           {"logprobs", 0},
           {"return_token_ids", true}}};
}

// A user's question, the assistant's message with `fields`, and what follows it.
BatchLines::value_type history_line(std::string_view fields) {
  Json request = parse_json(R"({"max_tokens": 1, "return_token_ids": true,
      "tools": [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}],
      "messages": [{"role": "user", "content": "Where?"},
                   {"role": "assistant", "tool_calls": [{"id": "call_1", "type": "function",
                       "function": {"name": "look", "arguments": "{\"place\": \"harbour\"}"}}]},
                   {"role": "tool", "tool_call_id": "call_1", "content": "fog"}]})",
                            "the test");
  request["messages"][1].update(parse_json(fields, "the test"));
  if (request["messages"][1]["tool_calls"].empty()) {
    request["messages"][2] = {{"role", "user"}, {"content", "fog"}};
  }
  return {"/v1/chat/completions", request};
}

class PublishedTemplates : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!exists(folder_)) GTEST_SKIP() << "the sample templates are not at " << folder_;
  }

  std::vector<std::string> prompts(const std::string& name, const BatchLines& lines) const {
    const BatchRun run = run_lines(tiny_model(), lines, {"--chat-template", folder_ / (name + ".jinja")});
    BatchLines tokens;
    for (size_t line = 0; line < lines.size(); ++line) {
      EXPECT_EQ(run.responses.at(line)["status_code"], 200) << run.body(line);
      tokens.emplace_back("/detokenize", Json{{"tokens", run.body(line).at("prompt_token_ids")}});
    }
    std::vector<std::string> texts;
    texts.reserve(lines.size());
    for (const Json& response : run_lines(tiny_model(), tokens).responses) {
      texts.push_back(response["body"]["prompt"]);
    }
    return texts;
  }

 private:
  const std::filesystem::path folder_ = shared("samples/templates");
};

TEST_F(PublishedTemplates, GetEarlierReasoningUnderEitherName) {
  const std::vector<std::string> texts =
      prompts("Qwen3", {history_line(R"({"reasoning": "By the sea."})"),
                        history_line(R"({"reasoning_content": "By the sea."})")});
  EXPECT_THAT(texts.at(0), HasSubstr("<think>\nBy the sea.\n</think>"));
  EXPECT_EQ(texts.at(0), texts.at(1));
}

TEST_F(PublishedTemplates, GetCallsInTheirOwnFormWhateverTheContent) {
  for (const auto& [name, arguments] : {std::pair{"Qwen3.5", "<parameter=place>\nharbour\n</parameter>"},
                                        {"DeepSeek-V3.1", R"({"place": "harbour"})"}}) {
    BatchLines lines = {history_line("{}"), history_line(R"({"content": null})"),
                        history_line(R"({"content": ""})"),
                        history_line(R"({"content": "At sea.", "tool_calls": []})")};
    for (auto& line : lines) line.second.erase("tools");  // which DeepSeek's template cannot list
    const auto has_call = AllOf(HasSubstr(arguments), HasSubstr("fog"));
    EXPECT_THAT(prompts(name, lines),
                ::testing::ElementsAre(has_call, has_call, has_call, HasSubstr("At sea.")));
  }
}

TEST(KnownFaults, ATemplatesRefusalIsA400) {
  const TempDir folder;
  const BatchRun run =
      run_lines(tiny_model(), {history_line("{}")},
                {"--tool-call-parser", "none", "--chat-template",
                 folder.write("strict.jinja",
                              "{{ tools }}{% for m in messages %}{{ m }}"
                              "{{ raise_exception('No fog!') if m.content == 'fog' }}{% endfor %}")});
  EXPECT_EQ(run.responses.at(0)["status_code"], 400);
  EXPECT_THAT(to_text(run.body(0)), HasSubstr("No fog!"));
}

TEST(KnownFaults, ABatchHasOneBosAsTokenizeDoes) {
  const Json chat = parse_json(
      R"({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1, "return_token_ids": true})",
      "the test");
  const BatchRun run =
      run_lines(fixture("models/llama"), {{"/v1/chat/completions", chat}, {"/tokenize", chat}});
  EXPECT_EQ(run.body(0).at("prompt_token_ids"), run.body(1).at("tokens"));
  EXPECT_EQ(std::ranges::count(run.body(1).at("tokens").get<std::vector<int>>(), 1), 1);
}

TEST(KnownFaults, ModelSlimIsServedWithoutAFlagWhereverItsDescriptionIs) {
  const auto answer = [](const std::filesystem::path& model) {
    return run_lines(model, {greedy_line({9, 8, 7}, 4)}, {"--skip-tokenizer-init"}).choice(0);
  };
  const Json expected = answer(fixture("quantized/modelslim-old"));
  const TempDir model;
  model.copy_fixture("quantized/modelslim-old");
  const std::filesystem::path description = model.path() / "quant_model_description.json";
  std::filesystem::rename(model.path() / "quant_model_description_w8a8.json", description);
  EXPECT_EQ(answer(model.path()), expected);

  Json config = read_json(model.path() / "config.json");
  config["quantization_config"] = read_json(description);
  model.write("config.json", to_text(config));
  std::filesystem::remove(description);
  EXPECT_EQ(answer(model.path()), expected);
}

TEST(KnownFaults, GraphsThatAreAlignedForDraftsAreLoggedAndEqualEagerSteps) {
  BatchLines lines;
  for (int length = 1; length <= 5; ++length) {
    lines.push_back(greedy_line(std::vector(length, 9), 6 * length));
  }
  const auto run_with = [&](const char* flag) {
    return run_lines(fixture("drafting/deepseek-v3"), lines,
                     {"--skip-tokenizer-init", "--max-num-seqs", "5", flag, "--speculative-config",
                      R"({"method": "mtp", "num_speculative_tokens": 2})"});
  };
  const BatchRun graphs = run_with("--cudagraph-capture-sizes=1,2,4,8");
  const BatchRun eager = run_with("--enforce-eager");
  EXPECT_THAT(graphs.log, HasSubstr("3, 6, 9, 15"));
  for (size_t line = 0; line < lines.size(); ++line) EXPECT_EQ(graphs.choice(line), eager.choice(line));
}

TEST(KnownFaults, APrefixThatIsEvictedWhileItsRequestWaitsIsComputedAgain) {
  const std::vector<int> prefix(4 * 16 + 1, 7);
  const BatchLines lines = {greedy_line(prefix, 4), greedy_line(prefix, 4),
                            greedy_line(std::vector(120, 9), 40),  // grows to ten of the twelve blocks
                            greedy_line(prefix, 4)};
  const auto run_with = [&](const char* flag) {
    return run_lines(tiny_model(), lines, {"--num-gpu-blocks-override", "12", "--max-num-seqs", "1", flag});
  };
  const BatchRun cached = run_with("--enable-prefix-caching");
  const BatchRun afresh = run_with("--no-enable-prefix-caching");
  for (size_t line = 0; line < lines.size(); ++line) EXPECT_EQ(cached.choice(line), afresh.choice(line));
  EXPECT_EQ(cached.body(1)["usage"]["prompt_tokens_details"]["cached_tokens"], 64);
  EXPECT_EQ(cached.body(3)["usage"]["prompt_tokens_details"]["cached_tokens"], 32);
}

}  // namespace
}  // namespace moraine::testing

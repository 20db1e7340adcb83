#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <set>
#include <sstream>

#include "base/descriptor.h"
#include "base/file.h"
#include "base/json.h"
#include "cli/run_batch/fingerprint.h"
#include "program.h"
#include "support/errors.h"
#include "support/polling.h"
#include "support/processes.h"

namespace moraine::testing {
namespace {

using Arguments = std::vector<std::string>;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

constexpr std::string_view kBatchLine =
    R"({"custom_id": "a", "method": "POST", "url": "/v1/completions", "body": {"prompt": [9, 8], "max_tokens": 4}})";

constexpr std::string_view kOldReply =
    R"({"id": "1", "custom_id": "old", "response": {"status_code": 200}, "error": null})"
    "\n";

// The lines of a batch's output, without what differs from run to run.
std::vector<Json> replies_in(const std::string& text) {
  std::vector<Json> replies;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    Json& reply = replies.emplace_back(parse_json(line, "a reply"));
    reply.erase("id");
    reply["response"].erase("request_id");
    for (const char* key : {"id", "created"}) reply["response"]["body"].erase(key);
  }
  return replies;
}

std::vector<int> statuses_in(const std::string& text) {
  std::vector<int> statuses;
  for (const Json& reply : replies_in(text)) statuses.push_back(reply["response"]["status_code"]);
  return statuses;
}

TEST(RunBatch, ReadsAFileAsWindowsSavesItAndReplacesOldResults) {
  const TempDir folder;
  const std::string input = folder.write("in.jsonl", fmt::format("\xEF\xBB\xBF{0}\r\n\r\n{0}", kBatchLine));
  const std::string output = folder.write("out.jsonl", kOldReply);
  ASSERT_EQ(run_program(on_tiny_model("run-batch", {"-i", input, "-o", output})).status, 0);
  EXPECT_THAT(statuses_in(read_text(output)), ElementsAre(200, 200));
}

TEST(RunBatch, DestroysNothingWhenItFails) {
  const TempDir folder;
  const std::string input = folder.write("in.jsonl", kBatchLine);
  const std::string link = folder.path() / "link.jsonl";
  std::filesystem::create_symlink(input, link);
  expect_failure(run_program(on_tiny_model("run-batch", {"-i", input, "-o", link})), 1, "is the input too");
  EXPECT_EQ(read_text(input), kBatchLine);

  const std::string output = folder.write("out.jsonl", kOldReply);
  expect_failure(run_program({"run-batch", folder.path(), "-i", input, "-o", output}), 1, "config.json");
  for (const auto& [requests, part] : {std::pair{R"({"body": {}})", "url"}, {"\n", "the input is empty"}}) {
    const Outcome outcome = run_program(on_tiny_model("run-batch", {"-i", "-", "-o", output}), requests);
    expect_failure(outcome, 1, "keeps its earlier answers");
    EXPECT_THAT(outcome.err, HasSubstr(part));
  }
  EXPECT_EQ(read_text(output), kOldReply);
  expect_failure(run_program(on_tiny_model("run-batch", {"-i", input, "-o", "/dev/full"})), 1, "/dev/full");
}

TEST(RunBatch, ExitsWith1IfEveryLineFails) {
  const Outcome outcome = run_program(on_tiny_model("run-batch", {"-i", "-"}), "[]\n{}\n");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(statuses_in(outcome.out), ElementsAre(400, 400));
}

TEST(RunBatch, KeepsTheOrderOfFailuresWhenItReplacesOldResults) {
  const TempDir folder;
  const std::string output = folder.write("out.jsonl", kOldReply);
  EXPECT_EQ(run_program(on_tiny_model("run-batch", {"-i", "-", "-o", output}),
                        fmt::format("[]\n{}\n[]", kBatchLine))
                .status,
            0);
  EXPECT_THAT(statuses_in(read_text(output)), ElementsAre(400, 200, 400));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST(RunBatch, RefusesUtf16BeforeItTouchesTheOutput) {
  const TempDir folder;
  const std::string output = folder.write("out.jsonl", "old results");
  for (const std::string& text : {std::string("\xFF\xFE{\0", 4), std::string("\xFE\xFF\0{", 4)}) {
    expect_failure(
        run_program(on_tiny_model("run-batch", {"-i", folder.write("in.jsonl", text), "-o", output})), 1,
        "in.jsonl is UTF-16; save it as UTF-8");
  }
  EXPECT_EQ(read_text(output), "old results");
}

TEST(RunBatch, ABadLineCostsOnlyItself) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"custom_id": "b", "url":)", "not valid JSON"},
      {"{\"custom_id\": \"caf\xE9\"}", "UTF-8"},
      {std::string(100'000, '['), "nests deeper"},
      {std::string(kBatchLine) + '\0' + "more", "zero byte"},
      {"[]", "object"},
      {std::string((128 << 20) + 1, '1'), "larger than"},
  };
  std::string input;
  for (const auto& [line, part] : cases) input += fmt::format("{}\n{}\n", line, kBatchLine);
  input += R"({"url": "/v1/completions", "body": {"prompt": [9, 8], "max_tokens": 4}})";

  const Outcome outcome = run_program(on_tiny_model("run-batch", {"-i", "-"}), input);
  EXPECT_EQ(outcome.status, 0);
  const std::vector<Json> replies = replies_in(outcome.out);
  ASSERT_EQ(replies.size(), 2 * cases.size() + 1);
  for (size_t i = 0; i < cases.size(); ++i) {
    EXPECT_THAT(to_text(replies[2 * i]["error"]), says(fmt::format("line {}:", 2 * i + 1), cases[i].second));
    EXPECT_EQ(replies[2 * i + 1]["response"]["status_code"], 200);
    EXPECT_EQ(replies[2 * i + 1]["custom_id"], "a");
  }
  EXPECT_EQ(replies.back()["response"]["status_code"], 200);
  EXPECT_EQ(replies.back()["custom_id"], nullptr);
}

TEST(RunBatch, OnlyAddsToStdout) {
  const TempDir folder;
  const std::string log = folder.write("log", "before\n");
  const int appending = open(log.c_str(), O_WRONLY | O_APPEND);
  EXPECT_EQ(Program(on_tiny_model("run-batch", {"-i", "-", "-o", "/dev/stdout"}), kBatchLine, appending)
                .wait()
                .status,
            0);
  close(appending);
  EXPECT_THAT(read_text(log), StartsWith("before\n{"));
}

TEST(RunBatch, WritesToANamedPipe) {
  const TempDir folder;
  const std::string pipe = folder.path() / "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  Program program(on_tiny_model("run-batch", {"-i", "-", "-o", pipe}), kBatchLine);
  EXPECT_THAT(statuses_in(read_text(pipe)), ElementsAre(200));
  EXPECT_EQ(program.wait().status, 0);
}

class Resuming : public ::testing::Test {
 protected:
  Resuming() { model.copy_fixture("models/qwen3"); }

  // They take their seeds from --seed, some of them two, and one is bad.
  static std::string requests(int count, int max_tokens) {
    std::string text;
    for (int i = 0; i < count; ++i) {
      const Json prompt = i % 3 == 0 ? Json{{9, i}, {i, 7}} : Json{i == 1 ? -1 : i};
      const Json body = {
          {"prompt", prompt}, {"max_tokens", max_tokens}, {"ignore_eos", true}, {"logprobs", 0}};
      text += to_text({{"custom_id", i}, {"url", "/v1/completions"}, {"body", body}}) + "\n";
    }
    return text;
  }

  Arguments command(Arguments more = {}) const {
    more.insert(more.begin(), {"-i", input, "-o", output, "--seed", "5", "--max-num-seqs", "1"});
    more.insert(more.begin(), {"run-batch", model.path(), "--threads", "1"});
    return more;
  }

  // Returns the lines that fitted.
  std::string fill_the_disk(const Arguments& more = {}) const {
    expect_failure(Program(command(more), {}, -1, {"/usr/bin/prlimit", "--fsize=6000"}).wait(), 1,
                   "the same command");
    return read_text(output);
  }

  // Goes on from `kept`, and ends as if nothing had happened.
  void expect_to_finish(const std::string& kept, const Arguments& more = {}) const {
    const Outcome outcome = run_program(command(more));
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_THAT(outcome.err, says("Resuming", "1 of"));
    const std::string resumed = read_text(output);
    EXPECT_THAT(resumed, StartsWith(kept));
    EXPECT_FALSE(std::filesystem::exists(output + ".moraine-resume"));

    EXPECT_THAT(run_program(command(more)).err, Not(HasSubstr("Resuming")));
    EXPECT_THAT(read_text(output), Not(StartsWith(kept)));
    EXPECT_EQ(replies_in(resumed), replies_in(read_text(output)));
  }

  // The kernel stops the program at each of its writes, so it cannot run ahead of the test.
  void hold_after_three_lines(const Program& program) const {
    const auto await_stop = [&] {
      siginfo_t change{};
      waitid(P_PID, program.pid(), &change, WSTOPPED | WEXITED | WNOWAIT);
      if (change.si_code != CLD_STOPPED) throw Error("the batch has ended");
    };
    for (await_stop(); std::ranges::count(read_text(output), '\n') < 3;) {
      const Descriptor watch(inotify_init1(IN_CLOEXEC));
      inotify_add_watch(watch.get(), output.c_str(), IN_MODIFY);
      fcntl(watch.get(), F_SETFL, O_ASYNC);
      fcntl(watch.get(), F_SETOWN, program.pid());
      fcntl(watch.get(), F_SETSIG, SIGSTOP);
      program.signal(SIGCONT);
      await_stop();
    }
  }

  // Returns the whole lines that were written by then.
  template <typename Stop>
  std::string interrupt(const Arguments& more, const Stop& stop) const {
    folder.write("in.jsonl", requests(20, 40));
    folder.write("out.jsonl", "");
    Program program(command(more), {}, -1, {"/bin/sh", "-c", R"(kill -STOP $$; exec "$@")", "sh"});
    hold_after_three_lines(program);
    stop(program);
    program.signal(SIGCONT);
    EXPECT_NE(program.wait().status, 0);
    const std::string text = read_text(output);
    return text.substr(0, text.rfind('\n') + 1);
  }

  TempDir model;
  TempDir folder;
  std::string input = folder.write("in.jsonl", requests(20, 4));
  std::string output = folder.path() / "out.jsonl";
};

TEST_F(Resuming, AFullDiskLeavesWholeLines) {
  const std::string kept = fill_the_disk();
  EXPECT_GE(replies_in(kept).size(), 3);
  expect_to_finish(kept, {"--block-size", "32"});
}

TEST_F(Resuming, DropsAHalfWrittenLine) {
  for (const char* end : {"", "\n"}) {
    folder.write("out.jsonl", "");
    const std::string kept = fill_the_disk();
    folder.write("out.jsonl", kept + kept.substr(0, 70) + end);
    expect_to_finish(kept);
  }
}

TEST_F(Resuming, TakesTheSameRequestsSavedAnotherWay) {
  const std::string kept = fill_the_disk();
  folder.write("in.jsonl", "\xEF\xBB\xBF" + read_text(input) + "\r\n\r\n");
  expect_to_finish(kept);
}

TEST_F(Resuming, RefusesToMixTwoRuns) {
  const std::string kept = fill_the_disk();
  expect_failure(run_program(command({"--seed", "6"})), 1, "--seed was");
  expect_failure(run_program(command({"--num-gpu-blocks-override", "8"})), 1, "--max-model-len came to 4096");
  expect_failure(run_program(command({"--dtype", "half"})), 1, R"(--dtype was not given, and now is "half")");
  Arguments other_model = command();
  other_model[1] = fixture("models/llama");
  expect_failure(run_program(other_model), 1, "the model's config.json has changed");

  folder.write("out.jsonl", kept.substr(kept.find('\n') + 1));
  expect_failure(run_program(command()), 1, "its line 1 is not the reply to request 1");
  folder.write("out.jsonl", kept);

  folder.write("in.jsonl", requests(20, 5));
  expect_failure(run_program(command()), 1, "it answers another input");
  EXPECT_EQ(read_text(output), kept);

  std::filesystem::remove(output);
  EXPECT_EQ(run_program(command()).status, 0);
  EXPECT_EQ(replies_in(read_text(output)).size(), 20);
}

TEST_F(Resuming, RefusesOtherOverridesWhereverTheyAreGiven) {
  const TempDir other;
  other.copy_fixture("models/qwen3");
  const std::string yaml = folder.write("flags.yaml", "hf-overrides: {rms_norm_eps: 0.5}");
  const Arguments more = {"--config", yaml, "--tokenizer", other.path(), "--generation-config", other.path()};
  const std::string kept = fill_the_disk(more);
  for (const auto& [file, text, part] :
       {std::tuple{std::filesystem::path(yaml), "hf-overrides: {rms_norm_eps: 0.4}", "--hf-overrides was"},
        {other.path() / "chat_template.jinja", "{{ messages }}", "chat_template.jinja has changed"},
        {other.path() / "generation_config.json", "{}", "--generation-config file has changed"}}) {
    const std::string before = read_text(file);
    std::ofstream(file) << text;
    expect_failure(run_program(command(more)), 1, part);
    std::ofstream(file) << before;
  }
  for (const std::string flag :
       {"--rope-theta=9", "--rope-scaling.factor=1", "--override-generation-config={}"}) {
    Arguments changed = more;
    changed.push_back(flag);
    expect_failure(run_program(command(changed)), 1,
                   flag.substr(0, flag.find_first_of(".=")) + " was not given");
  }
  expect_to_finish(kept, more);
}

TEST_F(Resuming, RefusesAModelWithOneOtherByte) {
  const std::string chat_template = folder.write("own.jinja", "{{ messages }} ");
  const Arguments more = {"--chat-template", chat_template};
  const std::string kept = fill_the_disk(more);
  const auto expect_refusal = [&](const std::filesystem::path& file, const std::string& name) {
    const std::string before = read_text(file);
    const auto time = last_write_time(file);
    std::string after = before;
    after[after.rfind(' ')] = '\t';
    std::ofstream(file, std::ios::binary) << after;
    last_write_time(file, time);
    expect_failure(run_program(command(more)), 1, name + " has changed");
    std::ofstream(file, std::ios::binary) << before;
  };
  for (const char* name : {"model.safetensors", "config.json", "generation_config.json",
                           "tokenizer_config.json", "chat_template.jinja"}) {
    expect_refusal(model.path() / name, name);
  }
  expect_refusal(chat_template, "--chat-template file");
  for (const std::string name : {"preprocessor_config.json", "special_tokens_map.json"}) {
    const std::filesystem::path added = model.write(name, "{}");
    expect_failure(run_program(command(more)), 1, name + " is new");
    remove(added);
  }
  const std::string tokenizer = read_text(model.path() / "tokenizer.json");
  model.write("tokenizer.json", tokenizer + " ");
  expect_failure(run_program(command(more)), 1, "tokenizer.json has changed");
  model.write("tokenizer.json", tokenizer);
  expect_to_finish(kept, more);
}

TEST_F(Resuming, LooksAtEveryShard) {
  std::filesystem::remove(model.path() / "model.safetensors");
  std::filesystem::remove(model.path() / "config.json");
  std::filesystem::remove(model.path() / "expected.json");
  model.copy_fixture("models/qwen3-moe");
  fill_the_disk();
  const char* shard = "model-00002-of-00003.safetensors";
  std::string bytes = read_text(model.path() / shard);
  bytes[bytes.size() / 2] ^= 1;
  model.write(shard, bytes);
  expect_failure(run_program(command()), 1, fmt::format("{} has changed", shard));
}

TEST(Fingerprint, HasEveryByteAndNoCountOfThreads) {
  const TempDir folder;
  ThreadPool one(1);
  ThreadPool two(2);
  std::string bytes((3 << 20) + 5, '\0');
  std::set<std::string> seen = {cli::fingerprint(folder.write("file", bytes), one),
                                cli::fingerprint(folder.write("empty", ""), one)};
  EXPECT_TRUE(seen.contains(cli::fingerprint(folder.path() / "file", two)));
  for (const size_t at : {0, (1 << 20) - 1, 1 << 20, 2 << 20, (3 << 20) + 4}) {
    bytes[at] = 1;
    EXPECT_TRUE(seen.insert(cli::fingerprint(folder.write("file", bytes), two)).second) << at;
    bytes[at] = 0;
  }
}

TEST_F(Resuming, TakesACopyOfTheModelUnderItsFirstName) {
  const std::string kept = fill_the_disk();
  Arguments from_elsewhere = command();
  from_elsewhere[1] = tiny_model();
  ASSERT_EQ(run_program(from_elsewhere).status, 0);
  EXPECT_THAT(read_text(output), StartsWith(kept));
  EXPECT_EQ(replies_in(read_text(output)).at(19)["response"]["body"]["model"], model.path().string());
}

TEST_F(Resuming, RefusesTheNoteOfAnotherReleaseOrFormat) {
  fill_the_disk();
  const Json note = read_json(output + ".moraine-resume");
  for (const auto& [change, part] : {std::pair{Json{{"release", "0.0.9"}}, "moraine was version 0.0.9"},
                                     {Json{{"moraine_resume_version", 2}}, "a newer version"}}) {
    Json changed = note;
    changed.update(change);
    folder.write("out.jsonl.moraine-resume", to_text(changed));
    expect_failure(run_program(command()), 1, part);
  }
}

TEST_F(Resuming, KeepsEarlierAnswersUntilTheLastNewOne) {
  folder.write("out.jsonl", kOldReply);
  const std::string kept = fill_the_disk();
  EXPECT_EQ(read_text(output + ".moraine-previous"), kOldReply);
  expect_to_finish(kept);
  EXPECT_FALSE(std::filesystem::exists(output + ".moraine-previous"));
}

TEST_F(Resuming, ReplacesNothingButBatchOutputWithOrWithoutANote) {
  const std::string kept = fill_the_disk();
  const std::vector<std::string> foreign = {read_text(input),
                                            std::string(kBatchLine),
                                            read_text(model.path() / "model.safetensors"),
                                            read_text(model.path() / "config.json"),
                                            "one line",
                                            std::string(9, '\0'),
                                            kept + "a remark\n",
                                            R"({"score": 5, )" + kept.substr(1),
                                            kept.substr(0, 70) + "\n" + kept};
  for (int with_note = 1; with_note >= 0; --with_note) {
    for (const std::string& contents : foreign) {
      folder.write("out.jsonl", contents);
      expect_failure(run_program(command()), 1, "is not batch output");
      EXPECT_EQ(read_text(output), contents);
    }
    std::filesystem::remove(output + ".moraine-resume");
  }
}

TEST_F(Resuming, ReplacesNothingThroughALink) {
  const std::filesystem::path weights = model.path() / "model.safetensors";
  const std::string before = read_text(weights);
  for (const bool is_hard : {false, true}) {
    is_hard ? create_hard_link(weights, output) : create_symlink(weights, output);
    expect_failure(run_program(command()), 1, "is not batch output");
    std::filesystem::remove(output);
  }
  EXPECT_EQ(read_text(weights), before);
}

TEST_F(Resuming, ReplacesNothingUnderTheNamesThatItWritesBeside) {
  for (const std::string name : {"out.jsonl.moraine-resume", "out.jsonl.moraine-previous"}) {
    folder.write("out.jsonl", kOldReply);
    const std::filesystem::path theirs = folder.write(name, R"({"mine": 1})");
    expect_failure(run_program(command()), 1, name);
    EXPECT_EQ(read_text(theirs), R"({"mine": 1})");
    EXPECT_EQ(read_text(output), kOldReply);
    remove(theirs);
  }
}

TEST_F(Resuming, RefusesAFileThatAnotherRunIsWriting) {
  const int held = open(folder.write("out.jsonl", "theirs").c_str(), O_RDONLY | O_CLOEXEC);
  ASSERT_EQ(flock(held, LOCK_EX), 0);
  expect_failure(run_program(command()), 1, "another run is writing");
  close(held);
  EXPECT_EQ(read_text(output), "theirs");
}

TEST_F(Resuming, GoesOnAfterAnySignal) {
  for (const auto& [signal, ranks] : {std::pair{SIGTERM, "1"}, {SIGKILL, "1"}, {SIGKILL, "2"}}) {
    const Arguments more = {"-tp", ranks};
    const std::string kept =
        interrupt(more, [signal = signal](const Program& program) { program.signal(signal); });
    expect_to_finish(kept, more);
  }
}

TEST_F(Resuming, LeavesTheLinesOfALostRankToTheNextRun) {
  const std::string kept = interrupt({"-tp", "2"}, [](const Program& program) {
    for (const pid_t pid : descendants_of(program.pid())) {
      if (proc_file(pid, "comm") == "moraine\n") kill(pid, SIGKILL);
    }
  });
  expect_to_finish(kept, {"-tp", "2"});
}

}  // namespace
}  // namespace moraine::testing

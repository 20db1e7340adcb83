#include <gmock/gmock.h>

#include <sstream>

#include "base/file.h"
#include "base/json.h"
#include "program.h"

// Files that release 0.1.0 wrote, from scripts/make_release_fixtures.py.
namespace moraine::testing {
namespace {

std::vector<Json> values_at(const std::string& lines, const char* pointer) {
  std::vector<Json> values;
  std::istringstream stream(lines);
  for (std::string line; std::getline(stream, line);) {
    values.push_back(parse_json(line, "a reply").at(Json::json_pointer(pointer)));
  }
  return values;
}

class ReleasedFiles : public ::testing::Test {
 protected:
  ReleasedFiles() { folder.copy_fixture("releases/0.1.0"); }

  std::string path(const std::string& name) const { return folder.path() / name; }

  Outcome answer_into(const char* output) const {
    return run_program(on_tiny_model("run-batch", {"-i", path("requests.jsonl"), "-o", path(output)}));
  }

  TempDir folder;
};

TEST_F(ReleasedFiles, AnUnfinishedBatchIsLeftWholeWithTheWayToItsOtherLines) {
  const std::string kept = read_text(path("unfinished.jsonl"));
  const std::string note = read_text(path("unfinished.jsonl.moraine-resume"));
  const Outcome refusal = answer_into("unfinished.jsonl");
  expect_failure(refusal, 1, "an older version of moraine began it");
  EXPECT_EQ(read_text(path("unfinished.jsonl")), kept);
  EXPECT_EQ(read_text(path("unfinished.jsonl.moraine-resume")), note);

  const size_t begin = refusal.err.find("`tail ") + 1;
  const std::string tail = refusal.err.substr(begin, refusal.err.find('`', begin) - begin);
  const Outcome rest =
      Program(on_tiny_model("run-batch", {"-i", "-"}), "", -1, {"/bin/sh", "-c", tail + R"( | "$@")", "sh"})
          .wait();
  EXPECT_EQ(values_at(kept + rest.out, "/custom_id"),
            values_at(read_text(path("finished.jsonl")), "/custom_id"))
      << rest.err;
}

TEST_F(ReleasedFiles, AFinishedBatchIsReplaced) {
  const std::string old = read_text(path("finished.jsonl"));
  ASSERT_EQ(answer_into("finished.jsonl").status, 0);
  EXPECT_NE(read_text(path("finished.jsonl")), old);
  EXPECT_EQ(values_at(read_text(path("finished.jsonl")), "/custom_id"), values_at(old, "/custom_id"));
}

TEST_F(ReleasedFiles, ACheckpointOfEachSchemeGivesItsTokens) {
  const Json expected = read_json(path("expected.json"));
  for (const char* scheme : {"w8a8", "w8a8-dynamic", "w4a8-dynamic"}) {
    const Outcome outcome = run_program(
        {"run-batch", path(scheme), "-i", path("requests.jsonl"), "--dtype", "float32", "--threads", "1"});
    EXPECT_EQ(Json(values_at(outcome.out, "/response/body/choices/0/token_ids")), expected.at(scheme))
        << scheme << outcome.err;
  }
}

}  // namespace
}  // namespace moraine::testing

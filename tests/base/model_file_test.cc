#include "base/model_file.h"

#include <gtest/gtest.h>
#include <sys/stat.h>

#include "base/json.h"
#include "support/errors.h"
#include "support/paths.h"

namespace moraine::testing {
namespace {

TEST(ModelFile, HasPythonsNanAndInfinityAsStrings) {
  const TempDir dir;
  EXPECT_EQ(to_text(read_json(dir.write("a.json", R"(["a\" NaN", "\\", NaN,Infinity, -Infinity])"))),
            R"(["a\" NaN","\\","NaN","Infinity","-Infinity"])");
}

TEST(ModelFile, NamesUtf16WithOrWithoutItsMark) {
  using namespace std::string_view_literals;
  const TempDir dir;
  for (const std::string_view text : {"\xFF\xFE{\0}\0"sv, "\xFE\xFF\0{\0}"sv, "{\0}\0"sv}) {
    EXPECT_THAT([&] { read_json(dir.write("a.json", text)); }, fails_with("a.json", "UTF-16"));
  }
}

TEST(ModelFile, IsRefusedUnreadIfItIsHugeOrMayNeverEnd) {
  const TempDir dir;
  resize_file(dir.write("huge.json", ""), kMaxModelFileBytes + 1);
  EXPECT_THAT([&] { read_json(dir.path() / "huge.json"); }, fails_with("huge.json", "limit is 256"));
  ASSERT_EQ(mkfifo((dir.path() / "pipe.json").c_str(), S_IRWXU), 0);
  EXPECT_THAT([&] { read_json(dir.path() / "pipe.json"); }, fails_with("pipe.json", "not a file"));
}

}  // namespace
}  // namespace moraine::testing

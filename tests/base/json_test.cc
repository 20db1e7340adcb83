#include "base/json.h"

#include <gtest/gtest.h>

#include "support/errors.h"
#include "support/paths.h"

namespace moraine::testing {
namespace {

TEST(Json, NamesTheSourceAndThePlaceOfAnError) {
  EXPECT_THAT([] { parse_json("{\n\"a\": }", "the body"); }, fails_with("the body", "line 2"));
}

TEST(Json, RefusesDeepNesting) {
  EXPECT_THAT([] { parse_json(std::string(100'000, '['), "the body"); }, fails_with("deeper than 128"));
}

TEST(Json, ARepeatedKeyKeepsItsFirstPlaceAndItsLastValue) {
  EXPECT_EQ(to_text(parse_json(R"({"b": 1, "a": [{}, [], -2, 0.5, null], "b": {"c": true}})", "the body")),
            R"({"b":{"c":true},"a":[{},[],-2,0.5,null]})");
}

TEST(Json, ReadsAFileAsWindowsSavesIt) {
  const TempDir dir;
  EXPECT_EQ(to_text(read_json(dir.write("a.json", "\xEF\xBB\xBF{\r\n\"b\": 1, \"a\": 2}\r\n"))),
            R"({"b":1,"a":2})");
}

TEST(Json, ReplacesBytesThatAreNotUtf8) { EXPECT_EQ(to_text(Json("a\xFF")), "\"a\xEF\xBF\xBD\""); }

}  // namespace
}  // namespace moraine::testing

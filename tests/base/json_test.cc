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

TEST(Json, ReadsAnObjectOfVeryManyKeys) {
  constexpr int kNumKeys = 500'000;
  std::string text = "{";
  for (int key = 0; key < kNumKeys; ++key) text += "\"" + std::to_string(key) + "\":0,";
  text.back() = '}';
  EXPECT_EQ(parse_json(text, "the body").size(), kNumKeys);
}

TEST(Json, ReadsTheHugeIntegerThatTransformersWritesForNoLimit) {
  EXPECT_EQ(parse_json("1000000000000000019884624838656", "the body").get<double>(), 1e30);
}

TEST(Json, ReadsAFileAsWindowsSavesIt) {
  const TempDir dir;
  EXPECT_EQ(to_text(read_json(dir.write("a.json", "\xEF\xBB\xBF{\r\n\"b\": 1, \"a\": 2}\r\n"))),
            R"({"b":1,"a":2})");
}

TEST(Json, ReplacesBytesThatAreNotUtf8) { EXPECT_EQ(to_text(Json("a\xFF")), "\"a\xEF\xBF\xBD\""); }

}  // namespace
}  // namespace moraine::testing

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "grammar_support.h"
#include "support/errors.h"

// tests/real/test_structured.py has Pydantic judge what is written for its own schemas.
namespace moraine::testing {
namespace {

struct SchemaCase {
  const char* schema;
  std::vector<std::string> written;
  std::vector<std::string> never_written;
};

const std::vector<SchemaCase>& schema_cases() {
  static const std::vector<SchemaCase> cases = {
      {R"({"type": "object"})",
       {"{}", R"({"a": [1, -2.5e-3, null, {"b":true}]})", "{\n  \"a\": \"\\ud83d\\ude00\\n\"\n}"},
       {"[]", " {}", "{} ", "{  }", "{\n\n}", "{\n" + std::string(33, ' ') + "}", R"({"a": 01})",
        R"({"a": 1,})", R"({"a": 12345678901234567890})", R"({"a": 1e100})", R"({"\ud83d": 1})",
        "{\"\n\": 1}", "{\"\xC0\x80\": 1}", "{\"\xED\xA0\x80\": 1}", "{\"\xE2\x82\": 1}"}},
      {R"({"type": "string", "minLength": 2, "maxLength": 3, "title": "T", "default": 1, "x-order": 2})",
       {R"("ab")", R"("€€€")", R"("\ud83d\ude00\n")"},
       {R"("€")", R"("abcd")", R"("\ud83d\ude00")"}},
      {R"({"type": "string", "pattern": "^(ab)+$", "minLength": 3, "maxLength": 5})",
       {R"("abab")"},
       {R"("ab")", R"("ababab")"}},
      {R"({"type": ["string", "null"], "pattern": "[\"a-z]"})", {R"("1\"2")", "null"}, {R"("12")", "1"}},
      {R"({"type": "string", "format": "date"})",
       {R"("2024-02-29")", R"("2000-02-29")", R"("1999-12-31")"},
       {R"("2023-02-29")", R"("1900-02-29")", R"("2024-04-31")"}},
      {R"({"type": "string", "enum": ["a", "bb", 3, "é\n"], "minLength": 2})",
       {R"("bb")", R"("é\n")"},
       {R"("a")", "3"}},
      {R"({"type": "integer", "multipleOf": 5, "minimum": 0, "exclusiveMinimum": true})",
       {"5", "120"},
       {"0", "7", "-5"}},
      {R"({"type": "integer", "maximum": 9007199254740993})",
       {"9007199254740993"},
       {"9007199254740994", "1.0"}},
      {R"({"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 3})",
       {"[true, false]", "[true,true,true]"},
       {"[]", "[true]", "[true,true,true,true]", "[1, 2]"}},
      {R"({"type": "array", "items": {"type": "null"}, "prefixItems": [{"const": 1}, {"const": 2}], "minItems": 1})",
       {"[1]", "[1,2]", "[1,2,null,null]"},
       {"[]", "[2]", "[1,2,3]"}},
      {R"({"type": "array", "items": [{"const": 1}], "additionalItems": false})", {"[]", "[1]"}, {"[1,1]"}},
      {R"({"type": "object", "required": ["b"], "properties": {"a": {"const": 1}, "b": {"const": 2}, "c": {"const": 3},
           "d": false}})",
       {R"({"b":2})", R"({"a":1,"b":2,"c":3})"},
       {"{}", R"({"a":1})", R"({"b":2,"b":2})", R"({"b":2,"x":1})", R"({"b":2,"d":1})"}},
      {R"({"type": "object", "properties": {"a": {"const": 1}}, "additionalProperties": {"type": "string"}})",
       {R"({"a":1,"ab":"x"})", R"({"":"x"})"},
       {R"({"a":"x"})", R"({"a":1,"\u0061":"x"})", R"({"b":1})"}},
      {R"({"type": "object", "propertyNames": {"enum": ["x", "y"]}, "minProperties": 1, "maxProperties": 1})",
       {R"({"y":1})"},
       {"{}", R"({"z":1})", R"({"x":1,"y":1})"}},
      {R"({"allOf": [{"$ref": "#/$defs/a%20b"}, {"properties": {"n": {"maximum": 3}}, "required": ["n"]}],
           "$defs": {"a b": {"type": "object", "properties": {"n": {"type": "integer", "minimum": 3}}}}})",
       {R"({"n":3})"},
       {"{}", R"({"n":2})", R"({"n":4})"}},
      {R"({"anyOf": [{"not": {}}, {"type": "null"}, {"type": "array", "items": {"$ref": "#"}, "maxItems": 2}]})",
       {"null", "[[[null]],[]]"},
       {"[1]", "[[null,null,null]]"}},
      {R"({"type": "object", "discriminator": {"propertyName": "is"}, "oneOf": [
            {"properties": {"is": {"const": "cat", "default": "cat"}, "n": {"type": "integer"}}},
            {"properties": {"is": {"enum": ["dog"]}}}]})",
       {R"({"is":"cat","n":1})", R"({"is":"dog"})"},
       {"{}", R"({"is":"dog","n":1})"}},
      {R"({"type": "boolean", "nullable": true})", {"null", "true"}, {"0"}},
      {R"({"$schema": "http://json-schema.org/draft-07/schema#", "type": "boolean", "nullable": true})",
       {"true"},
       {"null"}},

      // Annotations, and the formats of programming languages
      {R"({"type": "string", "format": "isbn", "markdownDescription": {"type": 3}, "additionalItems": false})",
       {R"("a")"},
       {"3"}},
      {R"({"type": "integer", "format": "uint32"})", {"0", "4294967295"}, {"-1", "4294967296"}},
      {R"({"type": "integer", "format": "int8"})", {"-128", "127"}, {"-129", "128"}},
      {R"({"type": "string", "format": "regex"})",
       {R"("^[a-z_]+(\\.x|y)?$")"},
       {R"("(")", R"("a**")", R"("[z-a]")"}},
      {R"({"type": "string", "format": "ipv4network"})", {R"("10.1.0.0/16")"}, {R"("10.1.0.1/16")"}},
      {R"({"type": "number", "multipleOf": 0.25, "maximum": 2})",
       {"2", "-0.75", "1.50"},
       {"0.3", "0.125", "2.25", "1e0"}},
      {R"({"type": "integer", "allOf": [{"multipleOf": 1000}, {"multipleOf": 1.5}]})",
       {"0", "-6000"},
       {"1000", "1500"}},
      {R"({"enum": [0.07, 0.075, 3], "multipleOf": 0.01})", {"0.07", "3"}, {"0.075"}},
      {R"({"type": "string", "pattern": "^[^@\\s]$"})",
       {R"("a")"},
       {R"(" ")", R"("\u001e")", "\"\xEF\xBB\xBF\""}},

      // References
      {R"({"$ref": "#n", "$defs": {"n": {"type": "integer", "$anchor": "n"}}})", {"1"}, {"null"}},
      {R"({"$id": "https://example.com/a/b.json", "$ref": "../c.json", "$defs": {"x": {"const": 1},
           "c": {"$id": "/c.json", "$ref": "#/$defs/x", "$defs": {"x": {"const": 2}}}}})",
       {"2"},
       {"1"}},

      // Objects
      {R"({"type": "object", "properties": {"x_a": {"minimum": 3}}, "additionalProperties": false,
           "patternProperties": {"^x_": {"type": "integer"}, "z$": {"maximum": 5}}})",
       {R"({"x_a":3,"x_b":9,"z":"s","x_z":5})"},
       {R"({"x_a":"s"})", R"({"x_a":2})", R"({"x_z":6})", R"({"x_z":"s"})", R"({"y":1})"}},
      {R"({"type": "object", "properties": {"a": {}, "b": {}, "c": {}, "d": {}}, "required": ["b"],
           "minProperties": 2, "maxProperties": 3})",
       {R"({"a":1,"b":1})", R"({"b":1,"d":1})", R"({"b":1,"c":1,"d":1})"},
       {R"({"b":1})", R"({"a":1,"c":1})", R"({"a":1,"b":1,"c":1,"d":1})"}},
      {R"({"type": "object", "properties": {"a": {}}, "additionalProperties": true, "minProperties": 2})",
       {R"({"a":1,"x":1})"},
       {R"({"a":1})", R"({"x":1,"x":1})"}},
      {R"({"type": "object", "allOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}, "unevaluatedProperties": {"type": "null"}}]})",
       {R"({"a":null,"b":1,"c":null})"},
       {R"({"a":1})", R"({"c":1})"}},
      {R"({"type": "object", "properties": {"a": {}, "b": {}, "c": {}},
           "dependentRequired": {"a": ["b"]}, "dependencies": {"c": {"properties": {"b": {"const": 2}}}}})",
       {"{}", R"({"b":1})", R"({"a":1,"b":1})", R"({"a":1,"b":2,"c":1})"},
       {R"({"a":1})", R"({"b":1,"c":1})"}},

      // Arrays
      {R"({"type": "array", "items": {"enum": ["r", "g", 1, 1.0]}, "uniqueItems": true, "minItems": 2})",
       {R"([1, "g", "r"])", R"(["r",1 ])"},
       {R"(["r"])", R"(["r","g","r"])", "[1,1.0]", "[1, 1 ]"}},
      {R"({"type": "array", "items": {"type": "array", "items": {"type": ["string", "number"]}, "uniqueItems": true}})",
       {R"([["a","a,","[",1,12,1.5],[],["a"]])", R"([["\n", "n"]])"},
       {R"([["a", "a"]])", R"([["a","\u0061"]])", "[[12,1,12]]", "[[1,1.0]]", "[[1.5,1.50]]"}},
      {R"({"type": "array", "items": {"type": "integer"}, "contains": {"minimum": 5}})",
       {"[5,1]"},
       {"[]", "[1]", "[5.5]"}},

      // What a value must not be
      {R"({"type": "string", "not": {"enum": ["root", 1]}})",
       {R"("roo")", R"("roots")"},
       {R"("root")", R"("r\u006Fot")"}},
      {R"({"if": {"const": 1}, "then": false})", {"0", "2", "1.5", "null"}, {"1", "1.0"}},
      {R"({"oneOf": [{"type": "integer"}, {"type": "number", "minimum": 2}]})",
       {"1", "2.5"},
       {"2", "3.0", "1.5"}},
      {R"({"type": "string", "oneOf": [{"format": "uri"}, {"pattern": "^ftp"}]})",
       {R"("http://a.bc")", R"("ftp")"},
       {R"("ftp://a.bc")"}},
      {R"({"type": "array", "oneOf": [{"items": {"type": "string"}}, {"items": {"type": "null"}}]})",
       {R"(["a"])", "[null,null]"},
       {"[]", R"(["a",null])"}},
      {R"({"type": "object", "properties": {"a": {}, "b": {}}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]})",
       {R"({"a":1})", R"({"b":1})"},
       {"{}", R"({"a":1,"b":1})"}},
      {R"({"type": "object", "oneOf": [{"additionalProperties": {"type": "null"}}, {"additionalProperties": {"const": 1}}]})",
       {R"({"a":null})", R"({"a":1})"},
       {"{}"}},
      {R"({"type": "object", "properties": {"is": {"enum": ["x", "y"]}, "n": {"type": "integer"}}, "required": ["is"],
           "if": {"properties": {"is": {"const": "x"}}}, "then": {"required": ["n"]}, "else": {"not": {"required": ["n"]}}})",
       {R"({"is":"x","n":1})", R"({"is":"y"})"},
       {R"({"is":"x"})", R"({"is":"y","n":1})"}},
  };
  return cases;
}

TEST(Schemas, WhatIsWrittenAndWhatIsNot) {
  for (const auto& [schema, written, never_written] : schema_cases()) {
    const grammar::Matcher matcher = matcher_of_schema(schema);
    for (const std::string& text : written) EXPECT_TRUE(takes(matcher, text)) << schema << "\n" << text;
    for (const std::string& text : never_written) {
      EXPECT_FALSE(takes(matcher, text)) << schema << "\n" << text;
    }
  }
}

TEST(Schemas, WhateverIsBegunEndsAsJson) {
  std::mt19937 random(1);
  for (const SchemaCase& one : schema_cases()) {
    const grammar::Matcher matcher = matcher_of_schema(one.schema);
    for (int i = 0; i < 30; ++i) {
      EXPECT_NO_THROW(parse_json(write_at_random(matcher, byte_vocabulary(), random), "it")) << one.schema;
    }
  }
}

TEST(Schemas, NumbersAreWrittenExactlyWhereTheyAreInRange) {
  std::mt19937 random(2);
  const auto number = [&] {
    const std::array divisors = {1.0, 1.0, 10.0, 100.0, 1000.0};
    return (static_cast<int>(random() % (random() % 2 == 0 ? 21 : 2001)) - 10) *
           (random() % 2 == 0 ? 1 : -1) / divisors[random() % divisors.size()];
  };
  for (int round = 0; round < 60; ++round) {
    const double min = number();
    const double max = std::max(number(), std::floor(min) + 2);
    const bool is_open = round % 2 == 0;
    const grammar::Matcher matcher =
        matcher_of_schema(to_text({{"type", "number"},
                                   {is_open ? "exclusiveMinimum" : "minimum", min},
                                   {is_open ? "exclusiveMaximum" : "maximum", max}}));
    const auto is_inside = [&](double x) { return is_open ? min < x && x < max : min <= x && x <= max; };
    std::vector<double> tried = {min, max};
    std::generate_n(std::back_inserter(tried), 98, number);
    for (const double x : tried) {
      for (const std::string& text : {fmt::format("{}", x), fmt::format("{:.4f}", x)}) {
        EXPECT_EQ(takes(matcher, text), is_inside(x)) << min << " " << text << " " << max;
      }
    }
    EXPECT_PRED1(is_inside, std::stod(write_at_random(matcher, byte_vocabulary(), random)));
  }
}

TEST(Schemas, WhatCannotBeEnforcedOrSatisfiedIsRefusedByName) {
  const std::vector<std::pair<const char*, const char*>> refusals = {
      {R"({"properties": {"a": {"maxItems": "2"}}})", "not \"2\" (at #/properties/a)"},
      {R"({"items": {"type": "object"}, "uniqueItems": true})", "\"uniqueItems\""},
      {R"({"$dynamicRef": "#a"})", "\"$dynamicRef\""},
      {R"({"contains": {}, "maxContains": 2})", "\"maxContains\""},
      {R"({"type": "integer", "not": {"multipleOf": 2}})", "\"not\""},
      {R"({"enum": [1], "not": {"$ref": "#"}})", "circle"},
      {R"({"multipleOf": 0})", "\"multipleOf\""},
      {R"({"multipleOf": 1e-30})", "\"multipleOf\""},
      {R"({"minProperties": 2})", "\"minProperties\""},
      {R"({"pattern": "(a)\\1"})", "\"pattern\""},
      {R"({"pattern": "a.{40}$"})", "too complex"},
      {R"({"pattern": "((a{999}){999}){999}"})", "too complex"},
      {R"({"type": "object", "oneOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}]})", "\"oneOf\""},
      {R"({"type": "text"})", "\"type\""},
      {R"({"minLength": -1})", "\"minLength\""},
      {R"({"required": true})", "\"required\""},
      {R"({"anyOf": {}})", "\"anyOf\""},
      {R"({"properties": {"a": 3}})", "must be an object"},
      {R"({"$ref": "other.json"})", "\"$ref\""},
      {R"({"$ref": "#/$defs/absent"})", "\"$ref\""},
      {R"({"$ref": "#"})", "circle"},
      {"false", "no value"},
      {R"({"type": "array", "items": {"type": "boolean"}, "uniqueItems": true, "minItems": 3})", "no value"},
      {R"({"enum": []})", "no value"},
      {R"({"type": "integer", "exclusiveMinimum": 1, "exclusiveMaximum": 2})", "no value"},
      {R"({"type": "string", "format": "uuid", "maxLength": 35})", "no value"},
      {R"({"type": "array", "minItems": 2, "prefixItems": [{}], "items": false})", "no value"},
      {R"({"type": "object", "required": ["a"], "additionalProperties": false})", "no value"},
      {R"({"type": "object", "required": ["a"], "properties": {"a": {"$ref": "#"}}})", "no value"},
  };
  for (const auto& refusal : refusals) {
    EXPECT_THAT([&] { matcher_of_schema(refusal.first); }, fails_with(refusal.second)) << refusal.first;
  }
}

TEST(Schemas, UniqueItemsNeverRepeatAndNeverLeadToADeadEnd) {
  const ToyVocabulary vocabulary(
      {R"(","a)", R"(["a","a")", R"(a",)", R"(", ")", "ab", R"(b"])", "1,", "1,1", ", 2", " 1"});
  std::mt19937 random(7);
  for (const char* item : {R"({"type": "string", "pattern": "^[ab]{1,2}$"})",
                           R"({"type": "integer", "minimum": 1, "maximum": 12})"}) {
    const grammar::Matcher start = matcher_of_schema(
        fmt::format(R"({{"type": "array", "items": {}, "uniqueItems": true, "minItems": 5}})", item),
        vocabulary);
    for (int round = 0; round < 20; ++round) {
      const std::string text = write_at_random(start, vocabulary, random);
      const Json items = parse_json(text, "it");
      EXPECT_EQ(std::set<Json>(items.begin(), items.end()).size(), items.size()) << text;
      for (size_t size = 0; size < text.size(); ++size) {
        const grammar::Matcher matcher = after_bytes(start, text.substr(0, size)).value();
        const TokenMask mask = matcher.allowed();
        for (Token token = 0; token < std::ssize(vocabulary.texts); ++token) {
          ASSERT_EQ(mask.has(token), matcher.after(token).has_value())
              << text.substr(0, size) << vocabulary.texts[token];
        }
      }
    }
  }
}

TEST(Schemas, SizeAndAlternativesHaveLimits) {
  EXPECT_THAT([] { matcher_of_schema(to_text({{"title", std::string(grammar::kMaxSchemaBytes, 'a')}})); },
              fails_with("bytes"));
  Json doubling;
  for (int i = 0; i < 40; ++i) doubling["allOf"][i]["anyOf"] = {{{"minimum", i}}, {{"maximum", i}}};
  EXPECT_THAT([&] { matcher_of_schema(to_text(doubling)); }, fails_with("alternatives"));
}

TEST(Schemas, BranchesThatStayOpenAtEveryLevelDoNotMultiply) {
  const grammar::Matcher start = matcher_of_schema(R"({"anyOf": [{"type": "null"},
      {"type": "array", "prefixItems": [{"$ref": "#"}, {"const": "+"}], "minItems": 2, "maxItems": 2},
      {"type": "array", "prefixItems": [{"$ref": "#"}, {"const": "*"}, {"const": 1}], "minItems": 3}]})");
  // Deep enough that the matcher forgets its states on the way, too.
  constexpr int kDepth = 1200;
  std::string text = std::string(kDepth, '[') + "null";
  EXPECT_TRUE(after_bytes(start, text)->allowed().has(','));
  for (int level = 0; level < kDepth; ++level) text += level % 3 == 0 ? R"(,"+"])" : R"(,"*",1])";
  EXPECT_TRUE(takes(start, text));
  EXPECT_FALSE(takes(start, text + "]"));
  EXPECT_FALSE(takes(start, text.substr(1)));
}

}  // namespace
}  // namespace moraine::testing

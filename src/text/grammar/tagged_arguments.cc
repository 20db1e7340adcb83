#include "text/grammar/tagged_arguments.h"

#include <ranges>

#include "base/json.h"
#include "text/grammar/regex.h"

namespace moraine::grammar {
namespace {

class TaggedArguments {
 public:
  TaggedArguments(JsonRules& json, ScalarRules& scalars, const ToolFormat& format, const DeclaredTools& tools,
                  std::string_view tool)
      : json_(json),
        scalars_(scalars),
        grammar_(scalars.grammar()),
        format_(format),
        tools_(tools),
        tool_(tool),
        names_(whole_matches(R"([^<>\s]([^<>\n]*[^<>\s])?)", grammar_.budget())) {}

  Node of(const ObjectShape& object) {
    if (object.size != Count()) {
      throw Error(
          R"("minProperties" and "maxProperties" are not supported in this model's format of arguments)");
    }
    Node rest = grammar_.either({Grammar::kReturn});
    for (const auto& [name, value] : json_.others_of(object, names_, Escapes::none)) {
      const Node named = grammar_.call(name, after_name(value, tools_.types_of(tool_, ""), rest));
      grammar_.link(rest, grammar_.text(format_.before_key[0], named));
    }
    const std::vector<ObjectShape::Property> properties = json_.properties_of(object);
    for (const auto& [name, value, is_required] : std::views::reverse(properties)) {
      if (!names_.contains(code_points(name))) {
        throw Error("this model's format cannot spell the parameter {:.100}", to_text(name));
      }
      const Node own = grammar_.text(std::string(format_.before_key[0]) + name,
                                     after_name(value, tools_.types_of(tool_, name), rest));
      rest = is_required ? own : grammar_.either({own, rest});
    }
    return rest;
  }

 private:
  Node after_name(const AllOf& value, ArgumentTypes read_as, Node next) {
    next = grammar_.text(format_.after_value[0], grammar_.up_to(1, "\n", next));
    if (!format_.after_string_key.empty()) {
      const Node string = grammar_.call(value_rule(value, {.string = true}), next);
      const Node other = grammar_.call(json_.rule_for(value, kAnyType & ~kString), next);
      return grammar_.either(
          {grammar_.text(format_.after_string_key, string), grammar_.text(format_.after_json_key, other)});
    }
    next = grammar_.call(value_rule(value, read_as), next);
    if (!format_.before_value.empty()) {
      next = grammar_.up_to(1, "\n", grammar_.text(format_.before_value[0], next));
    }
    return grammar_.text(format_.after_key[0], next);
  }

  Node value_rule(const AllOf& value, ArgumentTypes read_as) {
    if (!read_as.string) return json_.rule_for(value);
    Budget& budget = grammar_.budget();
    if (value.empty()) return bare(Language::of_all_texts(0, budget), {});

    // Where a string is possible, it must not look like a value of another type that is.
    Types others = 0;
    std::string lookalikes = "[]";
    const auto add = [&](bool is_possible, Types types, std::string_view pattern) {
      if (!is_possible) return;
      others |= types;
      lookalikes.append("|").append(pattern);
    };
    add(read_as.null, kNull, "null|None");
    add(read_as.boolean, kBoolean, "true|True|false|False");
    add(read_as.number, kNumber, R"(-?\d+(\.\d+)?([eE][+-]?\d+)?)");
    add(read_as.array, kArray, R"(\[[^]*\])");
    add(read_as.object, kObject, R"(\{[^]*\})");
    // The JSON library passes over a byte order mark, and stops at a zero byte.
    const Language misread = whole_matches(R"(\uFEFF?\s*()" + lookalikes + R"()\s*(\0[^]*)?)", budget);

    const Node rule = grammar_.either({json_.rule_for(value, others)});
    for (const Shape& shape : json_.shapes_of(value)) {
      if ((shape.types & kString) == 0) continue;
      grammar_.link(rule,
                    shape.string.lark.empty()
                        ? bare(difference(json_.strings_of(shape), misread, budget), shape.string.length)
                        : scalars_.lark_rule(shape.string.lark, Escapes::none));
    }
    return rule;
  }

  Node bare(const Language& strings, Count length) {
    return scalars_.characters(strings, length, Escapes::none, Grammar::kReturn);
  }

  JsonRules& json_;
  ScalarRules& scalars_;
  Grammar& grammar_;
  const ToolFormat& format_;
  const DeclaredTools& tools_;
  std::string_view tool_;
  Language names_;
};

}  // namespace

Node tagged_arguments(JsonRules& json, ScalarRules& scalars, const ToolFormat& format,
                      const DeclaredTools& tools, std::string_view tool, const Json& parameters) {
  TaggedArguments arguments(json, scalars, format, tools, tool);
  const Node rule = scalars.grammar().add();
  for (const Shape& shape : json.shapes_of({&parameters})) {
    if (shape.values) throw Error(R"("enum" and "const" are not supported for all arguments at once)");
    if ((shape.types & kObject) != 0) scalars.grammar().link(rule, arguments.of(shape.object));
  }
  return rule;
}

}  // namespace moraine::grammar

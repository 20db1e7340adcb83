#include "text/output/formats.h"

#include <algorithm>
#include <string>

#include "base/error.h"

namespace moraine {
namespace {

constexpr std::string_view kBetweenXmlCalls = "</function>\n</tool_call>\n<tool_call>\n<function=";
constexpr std::string_view kBetweenSeedCalls = "</function>\n</seed:tool_call>\n<seed:tool_call>\n<function=";

CallSpelling json_list_after(std::string_view opener) {
  return {opener, R"( [{"name": ")", R"(", "arguments": )", R"(}, {"name": ")", "}]"};
}

template <typename Format>
const Format* format_named(const std::vector<Format>& formats, std::string_view kind, std::string_view name) {
  if (name == "none") return nullptr;
  std::string known;
  for (const Format& format : formats) {
    if (std::ranges::count(format.names, name) > 0) return &format;
    for (const std::string_view other : format.names) known.append(other).append(", ");
  }
  throw Error("there is no {} parser '{}'; leave it to the chat template, or use one of {}none", kind, name,
              known);
}

}  // namespace

// Several use <tool_call>, so the more particular clues come first.
const std::vector<ToolFormat>& tool_formats() {
  static const std::vector<ToolFormat> formats = {
      {.names = {"glm45", "glm47"},
       .clues = {"<arg_key>"},
       .openers = {"<tool_call>"},
       .before_key = {"<arg_key>"},
       .after_key = {"</arg_key>"},
       .before_value = {"<arg_value>"},
       .after_value = {"</arg_value>"},
       .after_arguments = {"</tool_call>"},
       .closers = {"</tool_call>"},
       .spellings = {{"<tool_call>", "", "\n", "</tool_call>\n<tool_call>", "</tool_call>\n"}}},
      {.names = {"seed_oss"},
       .clues = {"<seed:tool_call>", "<parameter="},
       .openers = {"<seed:tool_call>", "<function="},
       .before_name = {"<function="},
       .after_name = {">"},
       .before_key = {"<parameter="},
       .after_key = {">"},
       .after_value = {"</parameter>"},
       .after_arguments = {"</function>"},
       .closers = {"</function>", "</seed:tool_call>"},
       .spellings = {{"<seed:tool_call>", "\n<function=", ">\n", kBetweenSeedCalls,
                      "</function>\n</seed:tool_call>\n"},
                     {"<function=", "", ">\n", kBetweenSeedCalls, "</function>\n</seed:tool_call>\n"}}},
      {.names = {"qwen3_coder", "qwen3_xml"},
       .clues = {"<parameter="},
       .openers = {"<tool_call>", "<function="},  // Qwen3-Coder often forgets the first
       .before_name = {"<function="},
       .after_name = {">"},
       .before_key = {"<parameter="},
       .after_key = {">\n", ">"},
       .after_value = {"\n</parameter>", "</parameter>"},
       .after_arguments = {"</function>"},
       .closers = {"</function>", "</tool_call>"},
       .spellings = {{"<tool_call>", "\n<function=", ">\n", kBetweenXmlCalls, "</function>\n</tool_call>\n"},
                     {"<function=", "", ">\n", kBetweenXmlCalls, "</function>\n</tool_call>\n"}}},
      {.names = {"deepseek_v3", "deepseek_v31"},
       .clues = {"<｜tool▁sep｜>"},
       .openers = {"<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>"},
       .before_name = {"<｜tool▁call▁begin｜>", "function<｜tool▁sep｜>"},
       .after_name = {"<｜tool▁sep｜>", "```json"},
       .after_arguments = {"<｜tool▁call▁end｜>"},
       .closers = {"```", "<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>"},
       .spellings = {{"<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>function<｜tool▁sep｜>", "\n```json\n",
                      "\n```<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
                      "\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>"},
                     {"<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>",
                      "<｜tool▁call▁end｜><｜tool▁call▁begin｜>",
                      "<｜tool▁call▁end｜><｜tool▁calls▁end｜>"}}},
      {.names = {"kimi_k2"},
       .clues = {"<|tool_call_argument_begin|>"},
       .openers = {"<|tool_calls_section_begin|>", "<|tool_call_begin|>"},
       .before_name = {"<|tool_call_begin|>", "functions."},
       .after_name = {"<|tool_call_argument_begin|>"},
       .after_arguments = {"<|tool_call_end|>"},
       .closers = {"<|tool_call_end|>", "<|tool_calls_section_end|>"},
       .ids = CallIdStyle::numbered_name,
       .spellings = {{"<|tool_calls_section_begin|>", "\n<|tool_call_begin|>functions.",
                      "<|tool_call_argument_begin|>", "<|tool_call_end|>\n<|tool_call_begin|>functions.",
                      "<|tool_call_end|>\n<|tool_calls_section_end|>"}}},
      {.names = {"mistral"},
       .clues = {"[TOOL_CALLS]"},
       .openers = {"[TOOL_CALLS]"},
       .before_name = {"["},
       .after_name = {"[ARGS]"},
       .before_id = {"[CALL_ID]"},
       .closers = {",", "]"},
       .ids = CallIdStyle::nine_characters,
       .spellings = {json_list_after("[TOOL_CALLS]"), {"[TOOL_CALLS]", "", "[ARGS]", "[TOOL_CALLS]", ""}}},
      {.names = {"granite"},
       .clues = {"<|tool_call|>"},
       .openers = {"<|tool_call|>", "<tool_call>"},
       .unmarked = UnmarkedCalls::list,
       .before_name = {"["},
       .closers = {",", "]"},
       .history_opener = "<|tool_call|>",
       .spellings = {json_list_after("<|tool_call|>"), json_list_after("<tool_call>")}},
      {.names = {"hermes"},
       .clues = {"<tool_call>"},
       .openers = {"<tool_call>"},
       .closers = {"</tool_call>", "}"},
       .spellings = {{"<tool_call>", "\n{\"name\": \"", R"(", "arguments": )",
                      "}\n</tool_call>\n<tool_call>\n{\"name\": \"", "}\n</tool_call>\n"}}},
      {.names = {"llama3_json", "llama4_json"},
       .clues = {R"({"name": function name, "parameters")"},
       .openers = {"<|python_tag|>"},
       .unmarked = UnmarkedCalls::objects,
       .closers = {";"},
       .spellings = {{"", R"({"name": ")", R"(", "parameters": )", R"(}; {"name": ")", "}"},
                     {"<|python_tag|>", R"({"name": ")", R"(", "parameters": )", R"(}; {"name": ")", "}"}}},
  };
  return formats;
}

const std::vector<ReasoningFormat>& reasoning_formats() {
  static const std::vector<ReasoningFormat> formats = {
      {{"deepseek_r1", "deepseek_v3", "glm45", "kimi_k2", "qwen3"}, "<think>", "</think>"},
      {{"seed_oss"}, "<seed:think>", "</seed:think>"},
      {{"mistral"}, "[THINK]", "[/THINK]"},
      {{"granite"}, "Here is my thought process:", "Here is my response:"},
  };
  return formats;
}

Markers ToolFormat::all_markers() const {
  Markers all;
  for (const Markers* some : {&openers, &before_name, &after_name, &before_id, &before_key, &after_key,
                              &before_value, &after_value, &after_arguments, &closers}) {
    all.insert(all.end(), some->begin(), some->end());
  }
  return all;
}

const ToolFormat& plain_tool_format() { return *tool_format_named("llama3_json"); }

const ToolFormat* tool_format_named(std::string_view name) {
  return format_named(tool_formats(), "tool-call", name);
}

const ReasoningFormat* reasoning_format_named(std::string_view name) {
  return format_named(reasoning_formats(), "reasoning", name);
}

}  // namespace moraine

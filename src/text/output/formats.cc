#include "text/output/formats.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/error.h"
#include "text/output/harmony.h"

namespace moraine {
namespace {

constexpr std::string_view kBetweenXmlCalls = "</function>\n</tool_call>\n<tool_call>\n<function=";
constexpr std::string_view kBetweenSeedCalls = "</function>\n</seed:tool_call>\n<seed:tool_call>\n<function=";

CallSpelling json_list_after(std::string_view opener) {
  return {opener, R"( [{"name": ")", R"(", "arguments": )", R"(}, {"name": ")", "}]"};
}

ToolFormat qwen_xml(Markers names, Markers openers) {
  return {
      .names = std::move(names),
      .clues = {"<parameter="},
      .openers = std::move(openers),
      .before_name = {"<function="},
      .after_name = {">"},
      .before_key = {"<parameter="},
      .after_key = {">\n", ">"},
      .after_value = {"\n</parameter>", "</parameter>"},
      .after_arguments = {"</function>"},
      .closers = {"</function>", "</tool_call>"},
      .spellings = {{"<tool_call>", "\n<function=", ">\n", kBetweenXmlCalls, "</function>\n</tool_call>\n"}}};
}

// Qwen3-Coder often forgets <tool_call>.
ToolFormat qwen3_xml() {
  ToolFormat format = qwen_xml({"qwen3_coder", "qwen3_xml"}, {"<tool_call>", "<function="});
  format.spellings.push_back({"<function=", "", ">\n", kBetweenXmlCalls, format.spellings[0].end});
  return format;
}

// Its versions differ in the tag around the calls. Each reads the other's, and two that V4 slips into.
ToolFormat dsml(std::string_view name, std::string_view opener, std::string_view end) {
  constexpr std::string_view kInvoke = "<｜DSML｜invoke name=";
  constexpr std::string_view kString = R"(" string="true">)";
  constexpr std::string_view kJson = R"(" string="false">)";
  return {.names = {name},
          .clues = {opener},
          .openers = {"<｜DSML｜function_calls>", "<｜DSML｜tool_calls>", "<｜DSML｜toolcalls>",
                      "<｜DSML｜tool>", kInvoke},
          .before_name = {kInvoke},
          .after_name = {">"},
          .quotes_names = true,
          .before_key = {"<｜DSML｜parameter name=\""},
          .after_key = {kString, kJson, "\">"},
          .after_string_key = kString,
          .after_json_key = kJson,
          .after_value = {"</｜DSML｜parameter>"},
          .after_arguments = {"</｜DSML｜invoke>"},
          .closers = {"</｜DSML｜function_calls>", "</｜DSML｜tool_calls>", "</｜DSML｜toolcalls>",
                      "</｜DSML｜tool>"},
          .spellings = {{opener, "\n<｜DSML｜invoke name=\"", "\">\n",
                         "\n</｜DSML｜invoke>\n<｜DSML｜invoke name=\"", end, "\n\n"}}};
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
      qwen3_xml(),
      qwen_xml({"qwen4"}, {"<tool_call>"}),
      {.names = {"minimax_m2"},
       .clues = {"<minimax:tool_call>"},
       .openers = {"<minimax:tool_call>", "<invoke name="},
       .before_name = {"<invoke name="},
       .after_name = {">"},
       .quotes_names = true,
       .before_key = {"<parameter name=\"", "<parameter name='", "<parameter name="},
       .after_key = {"\">", "'>", ">"},
       .after_value = {"</parameter>"},
       .after_arguments = {"</invoke>"},
       .closers = {"</minimax:tool_call>"},
       .spellings = {{"<minimax:tool_call>", "\n<invoke name=\"", "\">\n", "</invoke>\n<invoke name=\"",
                      "</invoke>\n</minimax:tool_call>", "\n"}}},
      dsml("deepseek_v32", "<｜DSML｜function_calls>", "\n</｜DSML｜invoke>\n</｜DSML｜function_calls>"),
      dsml("deepseek_v4", "<｜DSML｜tool_calls>", "\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>"),
      {.names = {"gemma4"},
       .clues = {"<|tool_call>"},
       .openers = {"<|tool_call>"},
       .before_name = {"call:", ":"},
       .quote = "<|\"|>",
       .after_arguments = {"<tool_call|>"},
       .closers = {"<tool_call|>"},
       .turn_ends = {"<|tool_response>", "<turn|>"},
       .spellings = {{"<|tool_call>", "call:", "", "<tool_call|><|tool_call>call:", "<tool_call|>"}}},
      {.names = {"openai"},
       .clues = {harmony::kChannel, harmony::kCall},
       .is_harmony = true,
       .spellings = {{harmony::kChannel, "commentary to=functions.", " <|constrain|>json<|message|>"}}},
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
       .turn_ends = {"<|im_end|>"},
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
      {.names = {"hermes", "qwen3_json"},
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
      {{"deepseek_r1", "deepseek_v3", "deepseek_v4", "glm45", "glm47", "kimi_k2", "minimax_m2",
        "minimax_m2_append_think", "qwen3", "qwen4"},
       "<think>",
       "</think>"},
      {{"gemma4"}, "<|channel>", "<channel|>", "thought\n"},
      {.names = {"openai_gptoss"},
       .open = harmony::kAnalysis,
       .close = harmony::kNextMessage,
       .is_harmony = true},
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
  if (!quote.empty()) all.push_back(quote);
  return all;
}

Markers OutputFormat::all_markers() const {
  Markers all = tools != nullptr ? tools->all_markers() : Markers();
  if (reasoning != nullptr) all.insert(all.end(), {reasoning->open, reasoning->close});
  if (is_harmony()) all.insert(all.end(), harmony::kTokens.begin(), harmony::kTokens.end());
  return all;
}

Markers OutputFormat::turn_ends() const {
  if (is_harmony()) return {harmony::kCall, harmony::kReturn};
  return tools != nullptr ? tools->turn_ends : Markers();
}

const ToolFormat& plain_tool_format() { return *tool_format_named("llama3_json"); }

const ToolFormat* tool_format_named(std::string_view name) {
  return format_named(tool_formats(), "tool-call", name);
}

const ReasoningFormat* reasoning_format_named(std::string_view name) {
  return format_named(reasoning_formats(), "reasoning", name);
}

}  // namespace moraine

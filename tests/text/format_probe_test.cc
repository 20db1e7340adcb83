#include <gmock/gmock.h>

#include "support/paths.h"
#include "text/chat_template.h"

namespace moraine::testing {
namespace {

// Such as "hermes <think>", with "?" for what no parser reads and "-" for what there is not.
std::string formats_of(const std::filesystem::path& file) {
  const TempDir model;
  model.write("tokenizer_config.json", R"({"bos_token": "<s>", "eos_token": "</s>"})");
  const ChatTemplate loaded(model.path(), file);
  const ShownFormats& shown = loaded.formats(nullptr);
  const auto otherwise = [](bool is_unread) { return is_unread ? "?" : "-"; };
  const auto [tools, reasoning] = shown.output;
  return std::string(tools != nullptr ? tools->names[0] : otherwise(shown.has_unread_calls)) + " " +
         std::string(reasoning != nullptr ? reasoning->open : otherwise(shown.has_unread_reasoning));
}

std::string formats_with(const std::string& reasoning, const std::string& call) {
  const TempDir folder;
  return formats_of(folder.write(
      "t.jinja", "{{ tools|tojson }}{% for m in messages %}<|{{ m.role }}|>{% if m.reasoning %}" + reasoning +
                     "{% endif %}{{ m.content or '' }}{% for c in m.tool_calls %}" + call +
                     "{% endfor %}<|end|>{% endfor %}"));
}

TEST(FormatProbe, AFormatCountsOnlyIfItsParserReadsTheTemplatesCalls) {
  EXPECT_EQ(formats_with("", "<tool_call>{{ c.function|tojson }}</tool_call>"), "hermes -");
  EXPECT_EQ(formats_with("", "{{ '<tool' ~ '_call>' }}{{ c.function|tojson }}</tool_call>"), "hermes -");
  EXPECT_EQ(formats_with("", "{# <arg_key> #}<tool_call>{{ c.function|tojson }}</tool_call>"), "hermes -");
  EXPECT_EQ(formats_with("", "<calls><tool_call>{{ c.function|tojson }}</tool_call></calls>"), "? -");
  EXPECT_EQ(formats_with("", "<tool_call>{{ c.function|tojson }}</call>"), "? -");
  EXPECT_EQ(
      formats_with("",
                   "<my:call><function={{ c.function.name }}>{% for k, v in c.function.arguments|items %}"
                   "<parameter={{ k }}>{{ v }}</parameter>{% endfor %}</function></my:call>"),
      "? -");
  EXPECT_EQ(formats_with("", ""), "? -");
}

TEST(FormatProbe, ReasoningHasTheMarkersThatTheTemplatePutsAroundIt) {
  EXPECT_EQ(formats_with("{# </think> #}[THINK]{{ m.reasoning }}[/THINK]", ""), "? [THINK]");
  EXPECT_EQ(formats_with("{# </think> #}<muse>\n{{ m.reasoning }}\n</muse>\n", ""), "? <muse>");
  EXPECT_EQ(formats_with("{{ m.reasoning }}<|final|>", ""), "? ?");
}

TEST(FormatProbe, PublishedTemplatesGetTheirOwnFormat) {
  if (!exists(shared("samples/current"))) GTEST_SKIP() << shared("samples") << " is absent";
  const std::pair<const char*, const char*> expected[] = {
      {"current/ByteDance-Seed-OSS", "seed_oss <seed:think>"},
      {"current/GLM-4.7-Flash", "glm45 <think>"},
      {"current/Kimi-K2-Thinking", "kimi_k2 <think>"},
      {"current/MiniMax-M2", "minimax_m2 <think>"},
      {"current/deepseek-ai-DeepSeek-V3.2", "deepseek_v32 <think>"},
      {"current/deepseek-ai-DeepSeek-V4", "deepseek_v4 <think>"},
      {"current/google-gemma-4-31B-it", "gemma4 <|channel>"},
      {"current/openai-gpt-oss-120b", "openai <|channel|>analysis<|message|>"},
      {"templates/DeepSeek-R1", "deepseek_v3 <think>"},
      {"templates/Llama-3.1-Instruct", "llama3_json -"},
      {"templates/Mistral-Nemo-Instruct-2407", "mistral -"},
      {"templates/Qwen3", "hermes <think>"},
      {"templates/Qwen3.5", "qwen3_coder <think>"},
      {"templates/granite-3.1-1b-a400m-instruct", "granite -"},
  };
  for (const auto& [name, formats] : expected) {
    EXPECT_EQ(formats_of(shared("samples/" + std::string(name) + ".jinja")), formats) << name;
  }
}

}  // namespace
}  // namespace moraine::testing

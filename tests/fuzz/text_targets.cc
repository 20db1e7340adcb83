#include <array>
#include <random>

#include "../text/grammar_support.h"
#include "base/base64.h"
#include "base/file.h"
#include "support/paths.h"
#include "targets.h"
#include "text/chat_template.h"
#include "text/grammar/lark.h"
#include "text/jinja/template.h"
#include "text/output_parser.h"
#include "text/text_stream.h"
#include "text/tokenizer/chars_map.h"
#include "text/tokenizer/utf8.h"

namespace moraine::fuzz {
namespace {

// The same input always makes the same choices.
std::mt19937 random_for(std::string_view input) { return std::mt19937(std::hash<std::string_view>()(input)); }

// Tokenizers

constexpr std::array kTokenizerFiles = {
    "tokenizer.json",    "tokenizer_config.json",   "config.json",
    "added_tokens.json", "special_tokens_map.json", "sentence_bert_config.json"};

constexpr const char* kSampleText = "<s> It's  1234 cafe\u0301s,\n\n 世界😀<|im_end|> ";

Seeds tokenizer_seeds() {
  Seeds seeds;
  for (const std::filesystem::path& folder : fixtures_in("tokenizers")) {
    Json files = bundle(folder, kTokenizerFiles);
    if (exists(folder / "vocab.txt")) files["vocab.txt"] = read_text(folder / "vocab.txt");
    files["text"] = kSampleText;
    seeds.push_back(to_text(files));
  }
  return seeds;
}

Seeds tiktoken_seeds() {
  Seeds seeds;
  for (const char* model_type : {"kimi_k2", "gpt_oss", "qwen4"}) {
    const Json special = {{"2000", {{"content", "<|im_end|>"}, {"special", true}}}};
    seeds.push_back(to_text({{"tiktoken.model", read_text(testing::fixture("tiktoken/ranks.tiktoken"))},
                             {"config.json", {{"model_type", model_type}}},
                             {"tokenizer_config.json", {{"added_tokens_decoder", special}}},
                             {"text", kSampleText}}));
  }
  return seeds;
}

void check_tokenizer(const Tokenizer& tokenizer, const std::string& sample, std::mt19937 random) {
  std::vector<Token> tokens = tokenizer.encode(sample, true);
  require(tokenizer.encode_at_most(sample, true, tokens.size()) == tokens,
          "a limit that fits changes nothing");
  const EncodedPair pair = tokenizer.frame_pair(tokens, tokens);
  require(pair.tokens.size() == pair.token_types.size(), "each token of a pair has a type");
  for (int i = 0; i < 16; ++i) tokens.push_back(random() % (tokenizer.size() + 1));

  const std::string text = tokenizer.decode(tokens, true);
  require(tokenization::is_utf8(text), "decoded text is UTF-8");
  TextStream stream(tokenizer, {});
  std::string streamed;
  for (const Token token : tokens) streamed += stream.push(token);
  require(streamed + stream.finish() == text, "a stream adds up to the whole text");
}

void run_tokenizer(std::string_view input) {
  const Json files = parse_json(input, "the input");
  const testing::TempDir dir;
  write_bundle(files, kTokenizerFiles, dir.path());
  const auto text_of = [&](const char* key) {
    return files.contains(key) && files[key].is_string() ? files[key].get<std::string>() : "";
  };
  for (const char* name : {"vocab.txt", "tiktoken.model"}) {
    if (files.contains(name)) dir.write(name, text_of(name));
  }
  check_tokenizer(Tokenizer(dir.path()), text_of("text"), random_for(input));
}

Seeds gguf_tokenizer_seeds() {
  Seeds seeds = {read_text(testing::fixture("gguf_tokenizers/chat.gguf"))};
  for (const std::filesystem::path& file : fixtures_in("gguf_tokenizers/twins")) {
    seeds.push_back(read_text(file));
  }
  return seeds;
}

void run_gguf_tokenizer(std::string_view input) {
  const testing::TempDir dir;
  const std::filesystem::path file = dir.write("model.gguf", input);
  check_tokenizer(Tokenizer(file), kSampleText, random_for(input));
}

// The table is binary, which the tokenizer's target sees only through base64. A line of text comes before it.
Seeds chars_map_seeds() {
  constexpr std::string_view kKey = "precompiled_charsmap";
  const std::string json = to_text(read_json(testing::fixture("tokenizers/xlm_roberta/tokenizer.json")));
  const size_t start = json.find('"', json.find(':', json.find(kKey))) + 1;
  return {"ﬁ ①e\u0301Ａ\t世界\n" + from_base64(json.substr(start, json.find('"', start) - start)).value()};
}

void run_chars_map(std::string_view input) {
  const std::string_view text = input.substr(0, input.find('\n'));
  if (text.size() == input.size() || !tokenization::is_utf8(text)) throw Error("it has no text");
  const tokenization::CharsMap map(input.substr(text.size() + 1));
  require(tokenization::is_utf8(map.apply(text, tokenization::GrowthLimit(text.size()))),
          "the result is UTF-8");
}

// Templates

const Json& template_corpus() {
  static const Json corpus = read_json(testing::fixture("templates/corpus.json"));
  return corpus;
}

Seeds jinja_seeds() {
  Seeds seeds;
  for (const auto& [source, output] : template_corpus()["outputs"].items()) seeds.push_back(source);
  return seeds;
}

void run_jinja(std::string_view input) {
  constexpr int64_t kMaxQuickSteps = 30'000;
  const std::string text = jinja::Template(input).render(template_corpus()["variables"], 0, kMaxQuickSteps);
  require(tokenization::is_utf8(text), "a prompt is UTF-8");
}

Seeds chat_template_seeds() {
  Seeds seeds = {read_text(seed_file("chat.jinja"))};
  for (const char* model : {"models/qwen3", "vision/qwen3-vl", "vision/qwen3.5"}) {
    seeds.push_back(read_text(testing::fixture(model) / "chat_template.jinja"));
  }
  return seeds;
}

// What a template writes is read too, to learn its dialect and its formats.
void run_chat_template(std::string_view input) {
  static const Json tools =
      Json::parse(R"([{"type": "function", "function": {"name": "f", "parameters": {}}}])");
  static const Json messages =
      Json::parse(R"([{"role": "system", "content": "s"}, {"role": "user", "content": "u"},
      {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": "{}"}}]},
      {"role": "tool", "tool_call_id": "c", "content": "t"}])");
  const testing::TempDir dir;
  const ChatTemplate chat_template(dir.path(), dir.write("own.jinja", input));
  const ToolFormat* shown = chat_template.formats(&tools).output.tools;
  const Chat chat{.messages = messages,
                  .tools = &tools,
                  .calls = shown ? nullptr : tool_format_named("hermes"),
                  .now = 0};
  require(tokenization::is_utf8(chat_template.render(chat)), "a prompt is UTF-8");
}

// Grammars

constexpr std::array kToolFormats = {"hermes",     "glm45",       "qwen3_coder", "deepseek_v3",
                                     "kimi_k2",    "mistral",     "granite",     "llama3_json",
                                     "minimax_m2", "deepseek_v4", "gemma4",      "openai"};

// Follows the masks at random. Nothing, if the text has not ended after some steps.
std::optional<std::string> follow_masks(grammar::AnswerGrammar& answer, std::mt19937& random) {
  constexpr int kMaxTokens = 48;
  static const testing::ToyVocabulary vocabulary(
      {"\":", "\",\"", "true", "null", "ab", "12", "é", "</", "}]"});
  grammar::Matcher matcher(std::move(answer).finish(), vocabulary.index);
  std::string text;
  for (int i = 0; i < kMaxTokens; ++i) {
    const TokenMask mask = matcher.allowed();
    if (matcher.can_end() && (mask.is_empty() || random() % 4 == 0)) return text;
    require(!mask.is_empty(), "what has been begun can be finished");
    Token token = random() % 2 == 0 ? "\"]}"[random() % 3] : random() % vocabulary.texts.size();
    require(mask.has(token) == matcher.after(token).has_value(), "a mask has just the tokens that go on");
    while (!mask.has(token)) token = (token + 1) % vocabulary.texts.size();
    text += vocabulary.texts[token];
    matcher = matcher.after(token).value();
  }
  return std::nullopt;
}

void run_schema(std::string_view input) {
  const Json schema = parse_json(input, "the schema");
  std::mt19937 random = random_for(input);
  grammar::AnswerGrammar answer;
  answer.allow_json(schema);
  const std::optional<std::string> text = follow_masks(answer, random);
  require(!text || Json::accept(*text), "an answer is JSON");
  if (!schema.contains("properties")) return;

  const Json tools = Json::array({{{"name", "f"}, {"parameters", schema}}});
  const ToolFormat* format = tool_format_named(kToolFormats[random() % kToolFormats.size()]);
  grammar::AnswerGrammar call({.format = {.tools = format}, .tools = DeclaredTools(tools)});
  call.allow_call("f", schema);
  follow_masks(call, random);
}

void run_regex(std::string_view input) {
  std::mt19937 random = random_for(input);
  grammar::AnswerGrammar answer;
  answer.allow_matches(input);
  const std::optional<std::string> text = follow_masks(answer, random);
  require(!text || tokenization::is_utf8(*text), "an answer is UTF-8");
}

void run_gbnf(std::string_view input) {
  std::mt19937 random = random_for(input);
  grammar::AnswerGrammar answer;
  answer.allow_gbnf(input,
                    random() % 2 == 0 ? grammar::GbnfDialect::llama_cpp : grammar::GbnfDialect::xgrammar);
  const std::optional<std::string> text = follow_masks(answer, random);
  require(!text || tokenization::is_utf8(*text), "an answer is UTF-8");
}

void run_lark(std::string_view input) {
  std::mt19937 random = random_for(input);
  grammar::AnswerGrammar answer;
  answer.allow_lark(input);
  follow_masks(answer, random);
  run_schema(to_text({{"properties", {{"input", grammar::schema_of_lark(input)}}}, {"required", {"input"}}}));
}

std::vector<std::string> lark_seeds() {
  return {"start: list\nlist: N | list \",\" N -> more\n%import common.INT -> N\n%ignore /[ .]/s\n",
          "?start: (\"a\"..\"c\")~1..2 [B]+  // a comment\n  | \"x\\n\"i start\nB.2: \"b\"{2,}\n",
          "value: '[' (value (',' value)*)? ']' | /[^[]/\n"};
}

// Outputs

// `next_size` says how many characters come in each piece.
MessageParts parse_in_pieces(const OutputRules& rules, std::string_view text, bool cut_short,
                             auto next_size) {
  OutputParser parser(rules);
  MessageParts all;
  const auto keep = [&](MessageParts parts) {
    for (MessagePart& part : parts) append_part(all, std::move(part));
  };
  while (!text.empty()) {
    size_t size = 0;
    for (size_t count = next_size(); count > 0 && size < text.size(); --count) {
      size += tokenization::first_character(text.substr(size)).num_bytes;
    }
    keep(parser.push(text.substr(0, size)));
    text.remove_prefix(size);
  }
  keep(parser.finish(cut_short));
  return all;
}

// A character from 0 on for the format, a letter whose bits are the other rules, and the output.
void run_output(std::string_view input) {
  static const DeclaredTools tools(parse_json(R"([{"name": "f", "parameters": {"properties": {
      "s": {"type": "string"}, "n": {"type": "integer"}, "o": {"type": ["string", "null"]}}}}])",
                                              "the tools"));
  if (input.size() < 2 || !tokenization::is_utf8(input.substr(2))) throw Error("it is no output");
  const std::string_view text = input.substr(2);
  const auto bits = static_cast<uint8_t>(input[1]);
  const ToolFormat* format =
      tool_format_named(kToolFormats[static_cast<uint8_t>(input[0]) % kToolFormats.size()]);
  const char* tags = format->quote.empty() ? "qwen3" : "gemma4";
  const OutputRules rules{
      .format = {format, reasoning_format_named(format->is_harmony ? "openai_gptoss" : tags)},
      .start = static_cast<OutputStart>((bits & 3) % 3),
      .tools = tools,
      .parallel_calls = (bits & 4) == 0,
      .calls = static_cast<CallPlaces>((bits >> 4 & 3) % 3)};
  const bool cut_short = (bits & 8) != 0;
  const MessageParts whole = parse_in_pieces(rules, text, cut_short, [&] { return text.size(); });
  std::mt19937 random = random_for(input);
  require(parse_in_pieces(rules, text, cut_short, [] { return 1; }) == whole &&
              parse_in_pieces(rules, text, cut_short, [&] { return 1 + random() % 12; }) == whole,
          "any cutting gives the same parts");
  for (const MessagePart& part : whole) require(tokenization::is_utf8(part.text), "a part is UTF-8");
}

}  // namespace

const Target tokenizer_target{"tokenizer", run_tokenizer, tokenizer_seeds};
const Target tiktoken_target{"tiktoken", run_tokenizer, tiktoken_seeds};
const Target gguf_tokenizer_target{"gguf_tokenizer", run_gguf_tokenizer, gguf_tokenizer_seeds};
const Target chars_map_target{"chars_map", run_chars_map, chars_map_seeds};
const Target chat_template_target{"chat_template", run_chat_template, chat_template_seeds};
const Target jinja_target{"jinja", run_jinja, jinja_seeds};
const Target schema_target{"schema", run_schema, [] { return seed_lines("schemas.txt"); }};
const Target regex_target{"regex", run_regex, [] { return seed_lines("patterns.txt"); }};
const Target gbnf_target{"gbnf", run_gbnf, [] { return seed_lines("grammars.txt"); }};
const Target lark_target{"lark", run_lark, lark_seeds};
const Target output_target{"output", run_output, [] { return seed_lines("outputs.txt"); }};

}  // namespace moraine::fuzz

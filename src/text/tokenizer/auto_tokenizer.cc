#include "text/tokenizer/auto_tokenizer.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <string>
#include <unordered_map>

#include "text/tokenizer/limits.h"
#include "text/tokenizer/tokenizer_config.h"

namespace moraine::tokenization {
namespace {

void use_llama_steps(const TokenizerConfig& config, Pipeline& pipeline) {
  using enum Metaspace::PrependScheme;
  const bool add_prefix_space = config.add_prefix_space.value_or(true);
  const auto scheme_with_prefix = config.legacy ? always : first;
  pipeline.model.options = {.byte_fallback = true};
  pipeline.normalizer = {};
  pipeline.pre_tokenizer.steps = {
      Metaspace{.prepend_scheme = add_prefix_space ? scheme_with_prefix : never, .split = false}};
  pipeline.decoding = {.metaspace = Metaspace{.prepend_scheme = never},
                       .byte_fallback = true,
                       .num_stripped_spaces = add_prefix_space ? 1 : 0};
}

void use_byte_level_steps(const TokenizerConfig& config, Pipeline& pipeline) {
  const bool is_gpt2 = config.tokenizer_class == TokenizerClass::gpt2;
  pipeline.model.options = {};
  pipeline.normalizer = {};
  pipeline.pre_tokenizer = {};
  if (!is_gpt2) {
    const std::string words = fmt::format(
        R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?[{0}]+|\p{{N}}| ?[^\s{0}\p{{N}}]+[\r\n]*)"
        R"(|\s*[\r\n]+|\s+(?!\S)|\s+)",
        config.tokenizer_class == TokenizerClass::qwen3_5 ? R"(\p{L}\p{M})" : R"(\p{L})");
    pipeline.normalizer.steps.emplace_back(Nfc{});
    pipeline.pre_tokenizer.steps.emplace_back(Split{Pattern::regex(words)});
  }
  pipeline.pre_tokenizer.steps.emplace_back(
      ByteLevel{.add_prefix_space = config.add_prefix_space.value_or(false), .use_regex = is_gpt2});
  pipeline.decoding = {.byte_level = true};
}

// Gives added tokens their ids as the tokenizers library does.
struct Registry {
  const Bpe& model;
  AddedTokens tokens;
  std::unordered_map<std::string, Token> ids;
  std::set<std::string> special;  // a token that was special once stays so

  void add(const AddedToken& token) {
    if (token.content.empty()) return;
    check_token_size(token.content);
    const Token next_id =
        std::max<Token>(model.num_pieces(), tokens.empty() ? 0 : tokens.rbegin()->first + 1);
    const Token id =
        ids.try_emplace(token.content, model.find(token.content).value_or(next_id)).first->second;
    tokens[id] = token;
    if (token.special) special.insert(token.content);
  }

  bool has(const AddedToken& token) const {
    const auto found = ids.find(token.content);
    return found != ids.end() && tokens.at(found->second) == token;
  }
};

Registry register_added_tokens(const TokenizerConfig& config, const Pipeline& pipeline) {
  Registry registry{pipeline.model};
  if (config.tokenizer_class == TokenizerClass::generic) {
    for (const auto& [id, token] : pipeline.added_tokens) registry.add(token);
  }

  AddedTokens listed = config.added_tokens_decoder.value_or(config.added_tokens_file);
  if (!config.added_tokens_decoder) {
    for (const auto& [id, token] : pipeline.added_tokens) listed[id] = token;
  }
  const std::set<std::string> named = contents_of(config.named_special_tokens);
  for (auto& [id, token] : listed) {
    if (registry.has(token)) continue;
    token.special |= named.contains(token.content);
    registry.add(token);
  }

  const bool resets_flags =
      config.tokenizer_class == TokenizerClass::qwen2;  // its constructor adds them all once more
  for (const auto* tokens : {&config.named_special_tokens, &config.extra_special_tokens}) {
    for (const AddedToken& token : *tokens) {
      if (resets_flags) {
        registry.add({.content = token.content, .special = true});
      } else if (!registry.ids.contains(token.content)) {
        registry.add(token);
      }
    }
  }
  return registry;
}

}  // namespace

AutoTokenizer load_auto_tokenizer(const std::filesystem::path& folder) {
  AutoTokenizer loaded{read_tokenizer_file(folder)};
  Pipeline& pipeline = loaded.pipeline;
  const bool byte_level = std::ranges::any_of(
      pipeline.pre_tokenizer.steps, [](const auto& step) { return std::holds_alternative<ByteLevel>(step); });
  const TokenizerConfig config = read_tokenizer_config(folder, byte_level);
  if (config.tokenizer_class == TokenizerClass::llama) {
    use_llama_steps(config, pipeline);
  } else if (config.tokenizer_class != TokenizerClass::generic) {
    use_byte_level_steps(config, pipeline);
  }

  Registry registry = register_added_tokens(config, pipeline);
  if (config.eos_token) loaded.eos_token = registry.ids.at(*config.eos_token);
  loaded.added_tokens = std::move(registry.tokens);
  for (auto& [id, token] : loaded.added_tokens) {
    if (token.normalized) token.content = pipeline.normalizer.normalize(token.content);
    if (registry.special.contains(token.content)) loaded.special_tokens.push_back(id);
  }
  return loaded;
}

}  // namespace moraine::tokenization

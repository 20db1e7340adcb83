#include "text/tokenizer/loading.h"

#include <algorithm>
#include <set>
#include <string>
#include <unordered_map>

#include "base/vocabulary_file.h"
#include "text/tokenizer/limits.h"
#include "text/tokenizer/tiktoken_file.h"
#include "text/tokenizer/tokenizer_config.h"
#include "text/tokenizer/tokenizer_file.h"
#include "text/tokenizer/vocab_file.h"
#include "text/tokenizer/word_patterns.h"

namespace moraine::tokenization {
namespace {

// Mistral's own pattern, which the files of some of its models lack.
void fix_mistral_regex(PreTokenizer& pre_tokenizer) {
  auto* split = pre_tokenizer.steps.empty() ? nullptr : std::get_if<Split>(&pre_tokenizer.steps.front());
  if (split == nullptr) return;  // a SentencePiece vocabulary, which has no pattern to correct
  *split = {Pattern::regex(kTekkenWords)};
}

bool prepends_space(const Normalizer::Step& step) {
  const auto* prepend = std::get_if<Prepend>(&step);
  return prepend != nullptr && (prepend->prefix == " " || prepend->prefix == Metaspace().replacement);
}

bool prepends_space(const PreTokenizer::Step& step) {
  if (const auto* bytes = std::get_if<ByteLevel>(&step)) return bytes->add_prefix_space;
  const auto* metaspace = std::get_if<Metaspace>(&step);
  return metaspace != nullptr && metaspace->prepend_scheme != Metaspace::PrependScheme::never;
}

// Leaves a file that agrees as it is.
void set_prefix_space(bool is_wanted, Pipeline& pipeline) {
  const auto prepends = [](const auto& step) { return prepends_space(step); };
  auto& steps = pipeline.pre_tokenizer.steps;
  if (is_wanted ==
      (std::ranges::any_of(pipeline.normalizer.steps, prepends) || std::ranges::any_of(steps, prepends))) {
    return;
  }
  std::erase_if(pipeline.normalizer.steps, prepends);
  if (steps.empty() && pipeline.vocabulary().find(Metaspace().replacement)) {
    steps.emplace_back(Metaspace{.split = false});
  }
  const auto scheme = is_wanted ? Metaspace::PrependScheme::first : Metaspace::PrependScheme::never;
  for (auto& step : steps) {
    // After another step it would go before every word. transformers leaves such a file as it is, too.
    if (auto* bytes = std::get_if<ByteLevel>(&step)) {
      bytes->add_prefix_space = is_wanted && &step == steps.data();
    }
    if (auto* metaspace = std::get_if<Metaspace>(&step)) metaspace->prepend_scheme = scheme;
  }
  if (pipeline.decoding.metaspace) {
    pipeline.decoding.metaspace->prepend_scheme = scheme;
  } else if (!pipeline.decoding.byte_level) {
    pipeline.decoding.num_stripped_spaces = is_wanted ? 1 : 0;
  }
}

// Gives added tokens their ids as the tokenizers library does.
struct Registry {
  const Vocabulary& model;
  AddedTokens tokens;
  std::unordered_map<std::string, Token> ids;
  std::set<std::string> special;  // a token that was special once stays so

  void add(const AddedToken& token, std::optional<Token> true_id = std::nullopt) {
    if (token.content.empty()) return;
    check_token_size(token.content);
    const Token next_id =
        std::max<Token>(model.num_pieces(), tokens.empty() ? 0 : tokens.rbegin()->first + 1);
    const Token id =
        ids.try_emplace(token.content, true_id.value_or(model.find(token.content).value_or(next_id)))
            .first->second;
    tokens[id] = token;
    if (token.special) special.insert(token.content);
  }

  bool has(const AddedToken& token) const {
    const auto found = ids.find(token.content);
    return found != ids.end() && tokens.at(found->second) == token;
  }
};

Registry register_added_tokens(const TokenizerConfig& config, const Pipeline& pipeline) {
  Registry registry{pipeline.vocabulary()};
  for (const auto& [id, token] : pipeline.added_tokens) {
    registry.add(token, pipeline.has_true_ids ? std::optional(id) : std::nullopt);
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

  for (const auto* tokens : {&config.named_special_tokens, &config.extra_special_tokens}) {
    for (const AddedToken& token : *tokens) {
      if (!registry.ids.contains(token.content)) registry.add(token);
    }
  }
  return registry;
}

// `tokens` are those that tokenizer.json puts on the same side of a text.
void set_boundary_token(const BoundaryToken& setting, const Registry& registry, bool is_start,
                        std::vector<Token>& tokens) {
  if (!setting.is_added) return;
  if (setting.content && !setting.content->empty()) {
    const Token token = registry.ids.at(*setting.content);
    if (!*setting.is_added) {
      std::erase(tokens, token);
    } else if (std::ranges::count(tokens, token) == 0) {
      tokens.insert(is_start ? tokens.begin() : tokens.end(), token);
    }
  } else if (!*setting.is_added && tokens.size() == 1) {
    tokens.clear();  // it needs no name to be the one that is meant
  } else if (*setting.is_added && tokens.empty() && !setting.content) {
    throw Error("add_{0}_token is true, but no {0}_token is named; name it there", is_start ? "bos" : "eos");
  }
}

// Takes all but the vocabulary from the class.
void follow_bert_class(const BertSettings& settings, const Registry& registry, Pipeline& pipeline) {
  const auto id_of = [&](const std::string& content) {
    if (content.empty()) throw Error("cls_token and sep_token must not be empty");
    return registry.ids.at(content);
  };
  pipeline.normalizer = {};
  pipeline.normalizer.add_bert_steps(settings.normalization);
  pipeline.pre_tokenizer.steps = {split_as_bert()};
  pipeline.frame_as_bert(id_of(settings.cls_token), id_of(settings.sep_token));
  pipeline.decoding = {.word_piece = WordPieceDecoding()};
}

// Some files make a token of white space at the end of a text, which the class, like SentencePiece, does not.
void follow_xlm_roberta_class(Pipeline& pipeline) {
  std::erase_if(pipeline.normalizer.steps,
                [](const auto& step) { return !std::holds_alternative<CharsMap>(step); });
  pipeline.pre_tokenizer.steps = {split_at_spaces(), Metaspace()};
}

void configure(const TokenizerConfig& config, LoadedTokenizer& loaded) {
  Pipeline& pipeline = loaded.pipeline;
  Registry registry = register_added_tokens(config, pipeline);
  if (config.bert && std::holds_alternative<WordPiece>(pipeline.model)) {
    follow_bert_class(*config.bert, registry, pipeline);
  }
  if (config.is_xlm_roberta && std::holds_alternative<Unigram>(pipeline.model)) {
    follow_xlm_roberta_class(pipeline);
  }
  if (config.lowercases_first) {
    pipeline.normalizer.steps.emplace(pipeline.normalizer.steps.begin(), Lowercase{});
  }
  if (config.fix_mistral_regex) fix_mistral_regex(pipeline.pre_tokenizer);
  if (config.add_prefix_space) set_prefix_space(*config.add_prefix_space, pipeline);

  set_boundary_token(config.bos, registry, true, pipeline.prefix);
  set_boundary_token(config.eos, registry, false, pipeline.suffix);
  if (const auto eos = registry.ids.find(config.eos.content.value_or("")); eos != registry.ids.end()) {
    loaded.eos_token = eos->second;
    loaded.end_tokens = {eos->second};
  }
  loaded.added_tokens = std::move(registry.tokens);
  size_t num_bytes = 0;
  for (const auto& [id, token] : loaded.added_tokens) num_bytes += token.content.size();
  Searcher searcher(num_bytes);
  for (auto& [id, token] : loaded.added_tokens) {
    if (token.normalized) token.content = pipeline.normalizer.normalize(token.content, searcher);
    if (registry.special.contains(token.content)) loaded.special_tokens.push_back(id);
  }
}

}  // namespace

LoadedTokenizer load_tokenizer(const std::filesystem::path& folder) {
  const std::optional<std::filesystem::path> file = vocabulary_file_in(folder);
  if (!file) {
    throw Error(
        "{} is missing: have transformers write it with AutoTokenizer's save_pretrained, or, to serve "
        "token ids only, pass --skip-tokenizer-init",
        (folder / "tokenizer.json").string());
  }
  const std::string config_file = folder / "tokenizer_config.json";
  const TokenizerConfig config = read_tokenizer_config(folder);
  const TiktokenFamily& family = tiktoken_family(folder, config.python_class);
  if (!config.python_class.empty() && !family.has_known_class) {
    throw Error(R"({}: auto_map names a tokenizer in Python, "{:.100}", which is not supported; if {} )"
                "gives the same tokens, remove auto_map",
                config_file, config.python_class, file->filename().string());
  }
  const auto read_pipeline = [&] {
    if (file->extension() == ".json") return read_tokenizer_file(*file);
    return file->extension() == ".txt" ? read_vocab_file(*file, config)
                                       : read_tiktoken_file(*file, family, config);
  };
  LoadedTokenizer loaded{read_pipeline()};
  try {
    configure(config, loaded);
  } catch (const Error& error) {
    throw Error("{}, with {}: {}", config_file, file->filename().string(), error.what());
  }
  return loaded;
}

}  // namespace moraine::tokenization

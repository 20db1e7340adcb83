#include "text/tokenizer/gguf_tokenizer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "text/tokenizer/gguf_splitting.h"
#include "text/tokenizer/utf8.h"

namespace moraine::tokenization {
namespace {

enum class GgufTokenType { normal = 1, unknown, control, user_defined, unused, byte };

constexpr std::string_view kGgufModelKey = "tokenizer.ggml.model";
constexpr std::string_view kGgufTokensKey = "tokenizer.ggml.tokens";

// A file names one token that ends an answer, where generation_config.json lists several.
constexpr auto kEndMarkers = std::to_array<std::string_view>(
    {"<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|return|>", "<|call|>",
     "<eos>", "<end_of_turn>", "<turn|>", "<|tool_response>", "[EOS]", "[EOT]", "[e~[",
     "<｜end▁of▁sentence｜>"});
constexpr auto kGlmEndMarkers = std::to_array<std::string_view>({"<|user|>", "<|observation|>"});

class GgufVocabulary {
 public:
  explicit GgufVocabulary(const GgufFile& file)
      : file_(file), pieces_(file.get<std::vector<std::string_view>>(kGgufTokensKey)) {
    if (pieces_.empty() || pieces_.size() > Vocabulary::kMaxId) {
      file.reject(kGgufTokensKey, fmt::format("must have 1 to {} entries", Vocabulary::kMaxId));
    }
    for (const int64_t type : list_by_token<int64_t>("tokenizer.ggml.token_type", 1)) {
      const auto token = static_cast<Token>(types_.size());
      const std::string_view piece = pieces_[token];
      if (valid_utf8_bytes(piece) < piece.size()) {
        file.reject(kGgufTokensKey, fmt::format("has a token, {}, that is not UTF-8", token));
      }
      if (type < 0 || type > static_cast<int>(GgufTokenType::byte)) {
        file.reject("tokenizer.ggml.token_type", fmt::format("has the unknown type {}", type));
      }
      // Older converters gave another type to what fills the embedding's spare rows.
      const bool is_filler = piece.starts_with("[PAD") && piece == fmt::format("[PAD{}]", token);
      types_.push_back(piece.empty() || is_filler ? GgufTokenType::unused : static_cast<GgufTokenType>(type));
    }
  }

  Bpe with_listed_merges() const {
    constexpr std::string_view kKey = "tokenizer.ggml.merges";
    const auto merges = file_.get<std::vector<std::string_view>>(kKey);
    Bpe model = without_merges(merges.size());
    for (const std::string_view merge : merges) {
      const size_t space = merge.find(' ', 1);
      if (space == std::string_view::npos) file_.reject(kKey, "has an entry that is not two tokens");
      explain(kKey, [&] { model.add_merge(merge.substr(0, space), merge.substr(space + 1)); });
    }
    return model;
  }

  // The pair that makes the piece of the highest score goes first. A converter that found no SentencePiece
  // model gives all pieces one score, and then their ids are the order in which they were learnt.
  Bpe with_merges_by_score() const {
    constexpr std::string_view kKey = "tokenizer.ggml.scores";
    const std::vector<double> scores = list_by_token<double>(kKey, 0);
    if (std::ranges::any_of(scores, [](double score) { return std::isnan(score); })) {
      file_.reject(kKey, "has a NaN");
    }
    std::vector<double> order = scores;
    std::ranges::sort(order, std::greater());
    return with_merges_by_rank([&](Token token) -> int32_t {
      if (order.front() == order.back()) return token;
      return std::ranges::lower_bound(order, scores[token], std::greater()) - order.begin();
    });
  }

  Bpe with_merges_by_rank(const std::function<int32_t(Token)>& rank_of) const {
    std::vector<int32_t> ranks(pieces_.size(), -1);
    for (Token token = 0; token < size(); ++token) {
      if (types_[token] == GgufTokenType::normal) ranks[token] = rank_of(token);
    }
    Bpe model = without_merges(2 * pieces_.size());
    explain(kGgufTokensKey, [&] { model.add_merges_of_all_pieces(ranks); });
    return model;
  }

  AddedTokens added_tokens() const {
    AddedTokens tokens;
    for (Token token = 0; token < size(); ++token) {
      const bool special = types_[token] == GgufTokenType::control || types_[token] == GgufTokenType::unknown;
      if (special || types_[token] == GgufTokenType::user_defined) {
        tokens[token] = {.content = std::string(pieces_[token]), .special = special};
      }
    }
    // transformers counts a token that has a role as special.
    for (const std::string_view role : {"bos", "eos"}) {
      const std::optional<Token> token = find_gguf_token(file_, role);
      if (token && tokens.contains(*token)) tokens[*token].special = true;
    }
    return tokens;
  }

 private:
  Token size() const { return static_cast<Token>(pieces_.size()); }

  template <typename T>
  std::vector<T> list_by_token(std::string_view key, T otherwise) const {
    auto list = file_.get(key, std::vector<T>(pieces_.size(), otherwise));
    if (list.size() != pieces_.size()) {
      file_.reject(key, fmt::format("has {} entries for {} tokens", list.size(), pieces_.size()));
    }
    return list;
  }

  Bpe without_merges(size_t num_merges) const {
    Bpe model(Vocabulary(pieces_.size()), num_merges);
    for (Token token = 0; token < size(); ++token) {
      if (types_[token] == GgufTokenType::unused) continue;
      explain(kGgufTokensKey, [&] { model.add_piece(pieces_[token], token); });
    }
    return model;
  }

  void explain(std::string_view key, const auto& step) const {
    try {
      step();
    } catch (const Error& error) {
      file_.reject(key, fmt::format("cannot be used: {}", error.what()));
    }
  }

  const GgufFile& file_;
  std::vector<std::string_view> pieces_;
  std::vector<GgufTokenType> types_;
};

void add_boundary_tokens(const GgufFile& file, bool adds_bos, Pipeline& pipeline) {
  const auto tokens_of = [&](std::string_view role, bool is_usual) -> std::vector<Token> {
    const std::string key = fmt::format("tokenizer.ggml.add_{}_token", role);
    if (!file.get(key, is_usual)) return {};
    if (const std::optional<Token> token = find_gguf_token(file, role)) return {*token};
    if (file.has(key)) file.reject(key, fmt::format("is true, but no token is the {}_token_id", role));
    return {};
  };
  pipeline.prefix = tokens_of("bos", adds_bos);
  pipeline.suffix = tokens_of("eos", false);
}

void add_nfc(const GgufFile& file, bool is_usual, Pipeline& pipeline) {
  if (file.get("tokenizer.ggml.normalizer.nfc", is_usual)) pipeline.normalizer.steps.emplace_back(Nfc{});
}

Pipeline byte_level_pipeline(const GgufFile& file, const GgufVocabulary& vocabulary) {
  const GgufSplitting& splitting = gguf_splitting(file);
  Bpe model = splitting.is_tiktoken ? vocabulary.with_merges_by_rank(std::identity())
                                    : vocabulary.with_listed_merges();
  model.options.ignore_merges = splitting.ignore_merges;
  Pipeline pipeline{.model = std::move(model), .decoding = {.byte_level = true}};
  add_nfc(file, splitting.is_nfc, pipeline);
  for (const std::string_view pattern : splitting.patterns) {
    if (!pattern.empty()) pipeline.pre_tokenizer.steps.emplace_back(Split{Pattern::regex(pattern)});
  }
  // tokenizer.ggml.add_space_prefix does nothing to such a vocabulary in llama.cpp either.
  pipeline.pre_tokenizer.steps.emplace_back(ByteLevel{.add_prefix_space = false, .use_regex = false});
  add_boundary_tokens(file, splitting.adds_bos, pipeline);
  return pipeline;
}

void spell_spaces(const GgufFile& file, bool has_prefix, Pipeline& pipeline) {
  constexpr std::string_view kKey = "tokenizer.ggml.metaspace.prepend_scheme";
  const std::string marker = Metaspace().replacement;
  const auto scheme = file.get<std::string_view>(kKey, "");
  has_prefix = file.get("tokenizer.ggml.add_space_prefix", has_prefix) && scheme != "never";
  if (!has_prefix || scheme.empty()) {
    if (has_prefix) pipeline.normalizer.steps.emplace_back(Prepend{marker});
    pipeline.normalizer.steps.emplace_back(Replace{Pattern::literal(" "), marker});
  } else if (scheme == "first" || scheme == "always") {
    using enum Metaspace::PrependScheme;
    pipeline.pre_tokenizer.steps.emplace_back(
        Metaspace{.prepend_scheme = scheme == "first" ? first : always, .split = false});
  } else {
    file.reject(kKey, "must be always, first or never");
  }
  pipeline.decoding.replacements.push_back({Pattern::literal(marker), " "});
  pipeline.decoding.num_stripped_spaces = has_prefix ? 1 : 0;
}

Pipeline sentencepiece_pipeline(const GgufFile& file, Bpe model, bool has_prefix) {
  model.options = {.byte_fallback = true, .fuse_unk = true};
  if (const auto unknown = find_gguf_token(file, "unknown"); unknown && model.has(*unknown)) {
    model.options.unk_token = model.pieces()[*unknown];
  }
  Pipeline pipeline{.model = std::move(model), .decoding = {.byte_fallback = true}};
  add_nfc(file, false, pipeline);
  spell_spaces(file, has_prefix, pipeline);
  add_boundary_tokens(file, true, pipeline);
  return pipeline;
}

std::vector<Token> gguf_end_tokens(const GgufFile& file, const AddedTokens& added) {
  std::vector<Token> tokens;
  const auto add = [&](std::optional<Token> token) {
    if (token && std::ranges::count(tokens, *token) == 0) tokens.push_back(*token);
  };
  for (const std::string_view role : {"eos", "eot", "eom"}) add(find_gguf_token(file, role));
  const bool is_glm = file.get<std::string_view>("tokenizer.ggml.pre", "").starts_with("glm");
  for (const auto& [id, token] : added) {
    const auto is_in = [&](const auto& markers) { return std::ranges::count(markers, token.content) > 0; };
    if (is_in(kEndMarkers) || (is_glm && is_in(kGlmEndMarkers))) add(id);
  }
  return tokens;
}

}  // namespace

LoadedTokenizer load_gguf_tokenizer(const GgufFile& file) {
  const auto model = file.get<std::string_view>(kGgufModelKey, "none");
  if (model != "gpt2" && model != "llama" && model != "gemma4") {
    file.reject(kGgufModelKey,
                fmt::format(R"(is "{:.100}", and only gpt2, llama and gemma4 are supported; to serve )"
                            "token ids only, pass --skip-tokenizer-init",
                            model));
  }
  for (const std::string_view key :
       {"tokenizer.ggml.normalizer.lowercase", "tokenizer.ggml.normalizer.strip_accents",
        "tokenizer.ggml.remove_extra_whitespaces"}) {
    if (file.get(key, false)) file.reject(key, "is true, which is not supported");
  }
  const GgufVocabulary vocabulary(file);
  const bool is_gemma = model == "gemma4";
  LoadedTokenizer loaded{model == "gpt2"
                             ? byte_level_pipeline(file, vocabulary)
                             : sentencepiece_pipeline(file,
                                                      is_gemma ? vocabulary.with_listed_merges()
                                                               : vocabulary.with_merges_by_score(),
                                                      !is_gemma)};
  loaded.added_tokens = vocabulary.added_tokens();
  for (const auto& [id, token] : loaded.added_tokens) {
    // All of Gemma's are special, though the converter marks some otherwise for llama.cpp's parser.
    if (token.special || is_gemma) loaded.special_tokens.push_back(id);
  }
  loaded.eos_token = find_gguf_token(file, "eos");
  loaded.end_tokens = gguf_end_tokens(file, loaded.added_tokens);
  return loaded;
}

std::optional<Token> find_gguf_token(const GgufFile& file, std::string_view role) {
  int64_t usual = -1;
  if (file.get<std::string_view>(kGgufModelKey, "") == "llama") {
    constexpr auto kFirstTokens = std::to_array<std::string_view>({"unknown", "bos", "eos"});
    const auto* found = std::ranges::find(kFirstTokens, role);
    if (found != kFirstTokens.end()) usual = found - kFirstTokens.begin();
  }
  // A config that was cut down to a small vocabulary may still name the tokens of the full one.
  const int64_t id = file.get(fmt::format("tokenizer.ggml.{}_token_id", role), usual);
  return id >= 0 && id < file.list_size(kGgufTokensKey).value_or(0) ? std::optional<Token>(id) : std::nullopt;
}

}  // namespace moraine::tokenization

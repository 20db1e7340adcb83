#include "text/tokenizer.h"

#include <limits>
#include <utility>

#include "base/error.h"
#include "base/gguf.h"
#include "text/tokenizer/gguf_tokenizer.h"
#include "text/tokenizer/loading.h"
#include "text/tokenizer/utf8.h"
#include "text/tokenizer/word_encoder.h"

namespace moraine {
namespace {

std::vector<std::string_view> all_pieces(const tokenization::LoadedTokenizer& loaded) {
  std::vector<std::string_view> pieces = loaded.pipeline.vocabulary().pieces();
  for (const auto& [id, token] : loaded.added_tokens) {
    if (std::cmp_greater_equal(id, pieces.size())) pieces.resize(id + 1);
    pieces[id] = token.content;
  }
  return pieces;
}

using WordSink = tokenization::PreTokenizer::WordSink;

// Each appends the tokens of one word after another.
WordSink word_encoder(const tokenization::Bpe& model, std::vector<Token>& tokens, size_t max_tokens) {
  return [encoder = tokenization::WordEncoder(model, tokens, max_tokens)](std::string_view word) mutable {
    encoder.encode(word);
  };
}

WordSink word_encoder(const tokenization::Unigram& model, std::vector<Token>& tokens, size_t max_tokens) {
  return [encoder = tokenization::UnigramEncoder(model, tokens, max_tokens)](std::string_view word) mutable {
    encoder.encode(word);
  };
}

WordSink word_encoder(const tokenization::WordPiece& model, std::vector<Token>& tokens,
                      size_t /*max_tokens*/) {
  return [&](std::string_view word) { model.encode(word, tokens); };
}

// Leaves the stages, each of which calls the next.
struct TooManyTokens : std::exception {};

}  // namespace

struct Tokenizer::Parts {
  explicit Parts(const std::filesystem::path& model)
      : loaded(is_gguf_file(model) ? tokenization::load_gguf_tokenizer(GgufFile(model))
                                   : tokenization::load_tokenizer(model)),
        verbatim_tokens(loaded.added_tokens, false),
        normalized_tokens(loaded.added_tokens, true),
        decoder(loaded.pipeline.decoding, all_pieces(loaded), loaded.special_tokens) {}

  void encode(std::string_view text, size_t max_tokens, const TokenFilter& is_meant,
              std::vector<Token>& tokens) const {
    const tokenization::Pipeline& pipeline = loaded.pipeline;
    tokenization::Searcher searcher(text.size());
    const WordSink encode_word = std::visit(
        [&](const auto& model) { return word_encoder(model, tokens, max_tokens); }, pipeline.model);
    const auto check_count = [&] {
      if (tokens.size() > max_tokens) throw TooManyTokens();
    };
    const WordSink add_word = [&](std::string_view word) {
      encode_word(word);
      check_count();
    };
    bool starts_text = true;
    const auto add_segment = [&](std::string_view segment, std::optional<Token> token) {
      pipeline.pre_tokenizer.split(segment, std::exchange(starts_text, false), searcher, add_word);
      if (token) tokens.push_back(*token);
      check_count();
    };
    const auto add_raw_segment = [&](std::string_view segment, std::optional<Token> token) {
      normalized_tokens.split(pipeline.normalizer.normalize(segment, searcher), add_segment, is_meant);
      if (token) tokens.push_back(*token);
    };
    verbatim_tokens.split(text, add_raw_segment, is_meant);
  }

  tokenization::LoadedTokenizer loaded;
  tokenization::AddedTokenFinder verbatim_tokens;
  tokenization::AddedTokenFinder normalized_tokens;
  tokenization::Decoder decoder;
};

Tokenizer::Tokenizer(const std::filesystem::path& model) : parts_(std::make_unique<Parts>(model)) {}
Tokenizer::~Tokenizer() = default;
Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;

std::vector<Token> Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  return *encode_at_most(text, add_special_tokens, std::numeric_limits<size_t>::max());
}

std::optional<std::vector<Token>> Tokenizer::encode_at_most(std::string_view text, bool add_special_tokens,
                                                            size_t max_tokens,
                                                            const TokenFilter& is_meant) const {
  if (const size_t offset = tokenization::valid_utf8_bytes(text); offset < text.size()) {
    throw Error("the text is not valid UTF-8: byte {} is 0x{:02X}", offset,
                static_cast<uint8_t>(text[offset]));
  }
  const tokenization::Pipeline& pipeline = parts_->loaded.pipeline;
  std::vector<Token> tokens;
  if (add_special_tokens) tokens = pipeline.prefix;
  try {
    parts_->encode(text, max_tokens, is_meant, tokens);
  } catch (const TooManyTokens&) {
    return std::nullopt;
  }
  if (add_special_tokens) tokens.insert(tokens.end(), pipeline.suffix.begin(), pipeline.suffix.end());
  if (tokens.size() > max_tokens) return std::nullopt;
  return tokens;
}

std::vector<Token> Tokenizer::frame(std::span<const Token> text) const {
  const tokenization::Pipeline& pipeline = parts_->loaded.pipeline;
  std::vector<Token> tokens = pipeline.prefix;
  tokens.insert(tokens.end(), text.begin(), text.end());
  tokens.insert(tokens.end(), pipeline.suffix.begin(), pipeline.suffix.end());
  return tokens;
}

EncodedPair Tokenizer::frame_pair(std::span<const Token> first, std::span<const Token> second) const {
  using tokenization::PairPart;
  EncodedPair pair;
  for (const PairPart& part : parts_->loaded.pipeline.pair) {
    std::span<const Token> tokens(&part.token, 1);
    if (part.token == PairPart::kFirstText) tokens = first;
    if (part.token == PairPart::kSecondText) tokens = second;
    pair.tokens.insert(pair.tokens.end(), tokens.begin(), tokens.end());
    pair.token_types.resize(pair.tokens.size(), part.type);
  }
  return pair;
}

std::optional<Token> Tokenizer::token_of(std::string_view marker) const {
  const std::vector<Token> tokens = encode(marker, false);
  return tokens.size() == 1 && piece(tokens[0]) == marker ? std::optional(tokens[0]) : std::nullopt;
}

std::string Tokenizer::decode(std::span<const Token> tokens, bool skip_special_tokens) const {
  tokenization::Detokenizer detokenizer(decoder(), skip_special_tokens);
  std::string text;
  for (const Token token : tokens) detokenizer.push(token, text);
  detokenizer.finish(text);
  return text;
}

std::string_view Tokenizer::bytes(Token token) const { return decoder().bytes(token); }

size_t Tokenizer::count_bytes(std::span<const Token> tokens) const {
  size_t count = 0;
  for (const Token token : tokens) count += bytes(token).size();
  return count;
}

std::string_view Tokenizer::piece(Token token) const { return decoder().piece(token); }

bool Tokenizer::is_special(Token token) const { return decoder().is_special(token); }

std::optional<Token> Tokenizer::eos_token() const { return parts_->loaded.eos_token; }

std::span<const Token> Tokenizer::end_tokens() const { return parts_->loaded.end_tokens; }

int Tokenizer::size() const { return decoder().size(); }

const tokenization::Decoder& Tokenizer::decoder() const { return parts_->decoder; }

}  // namespace moraine

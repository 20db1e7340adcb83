#include "text/tokenizer.h"

#include <utility>

#include "base/error.h"
#include "text/tokenizer/auto_tokenizer.h"
#include "text/tokenizer/utf8.h"

namespace moraine {
namespace {

std::vector<std::string_view> all_pieces(const tokenization::AutoTokenizer& loaded) {
  std::vector<std::string_view> pieces = loaded.pipeline.model.pieces();
  for (const auto& [id, token] : loaded.added_tokens) {
    if (std::cmp_greater_equal(id, pieces.size())) pieces.resize(id + 1);
    pieces[id] = token.content;
  }
  return pieces;
}

}  // namespace

struct Tokenizer::Parts {
  explicit Parts(const std::filesystem::path& folder)
      : loaded(tokenization::load_auto_tokenizer(folder)),
        verbatim_tokens(loaded.added_tokens, false),
        normalized_tokens(loaded.added_tokens, true),
        decoder(loaded.pipeline.decoding, all_pieces(loaded), loaded.special_tokens) {}

  tokenization::AutoTokenizer loaded;
  tokenization::AddedTokenFinder verbatim_tokens;
  tokenization::AddedTokenFinder normalized_tokens;
  tokenization::Decoder decoder;
};

Tokenizer::Tokenizer(const std::filesystem::path& folder) : parts_(std::make_unique<Parts>(folder)) {}
Tokenizer::~Tokenizer() = default;
Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;

std::vector<Token> Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  if (const size_t offset = tokenization::valid_utf8_bytes(text); offset < text.size()) {
    throw Error("the text is not valid UTF-8: byte {} is 0x{:02X}", offset,
                static_cast<uint8_t>(text[offset]));
  }
  const tokenization::Pipeline& pipeline = parts_->loaded.pipeline;
  std::vector<Token> tokens;
  if (add_special_tokens) tokens = pipeline.prefix;
  bool starts_text = true;
  for (const auto& verbatim : parts_->verbatim_tokens.split(text)) {
    const std::string normalized = pipeline.normalizer.normalize(verbatim.text);
    for (const auto& segment : parts_->normalized_tokens.split(normalized)) {
      pipeline.model.encode(pipeline.pre_tokenizer.split(segment.text, starts_text), tokens);
      starts_text = false;
      if (segment.token) tokens.push_back(*segment.token);
    }
    if (verbatim.token) tokens.push_back(*verbatim.token);
  }
  if (add_special_tokens) tokens.insert(tokens.end(), pipeline.suffix.begin(), pipeline.suffix.end());
  return tokens;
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

int Tokenizer::size() const { return decoder().size(); }

const tokenization::Decoder& Tokenizer::decoder() const { return parts_->decoder; }

}  // namespace moraine

#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"

namespace moraine {

namespace tokenization {
class Decoder;
}

// Two texts as one input of an encoder.
struct EncodedPair {
  std::vector<Token> tokens;
  std::vector<int> token_types;  // one for each
};

// The tokenizer.json or vocab.txt of a model folder, run as the tokenizers library runs it, or else its
// tiktoken file, run as tiktoken does; or the vocabulary of a GGUF file. Any thread may use it. An id that it
// does not have (a model may have more embedding rows) is a token with no text.
class Tokenizer {
 public:
  explicit Tokenizer(const std::filesystem::path& model);
  ~Tokenizer();
  Tokenizer(Tokenizer&&) noexcept;
  Tokenizer& operator=(Tokenizer&&) noexcept;

  // Special tokens that are spelled out in `text` are always recognised; `add_special_tokens` puts the
  // tokenizer's own (such as BOS) around it. Throws if `text` is not UTF-8.
  std::vector<Token> encode(std::string_view text, bool add_special_tokens) const;

  // Is asked at each spelling of an added token, in order, whether it is that token or plain text.
  using TokenFilter = std::function<bool(Token)>;

  // As encode(), or nothing if that is more than `max_tokens`, in which case it stops early.
  std::optional<std::vector<Token>> encode_at_most(std::string_view text, bool add_special_tokens,
                                                   size_t max_tokens, const TokenFilter& is_meant = {}) const;

  // These put the tokenizer's own special tokens around what was encoded without them.
  std::vector<Token> frame(std::span<const Token> text) const;
  EncodedPair frame_pair(std::span<const Token> first, std::span<const Token> second) const;

  // The one token that `marker` is, if it is one.
  std::optional<Token> token_of(std::string_view marker) const;

  // Always UTF-8: broken characters become U+FFFD.
  std::string decode(std::span<const Token> tokens, bool skip_special_tokens) const;

  // What the token stands for in the middle of a text, such as " the". It may be part of a character.
  std::string_view bytes(Token token) const;

  // Those of all the tokens together, without making their text.
  size_t count_bytes(std::span<const Token> tokens) const;

  // How the vocabulary spells the token, such as "Ġthe" or "<0x0A>". Always UTF-8.
  std::string_view piece(Token token) const;

  // Whether skip_special_tokens drops it.
  bool is_special(Token token) const;

  // The `eos_token` of tokenizer_config.json.
  std::optional<Token> eos_token() const;

  // That one and, as a GGUF file has no generation_config.json, its other tokens that end an answer.
  std::span<const Token> end_tokens() const;

  // The highest id plus one.
  int size() const;

 private:
  friend class TextStream;
  struct Parts;

  const tokenization::Decoder& decoder() const;

  std::unique_ptr<const Parts> parts_;
};

}  // namespace moraine

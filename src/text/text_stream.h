#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "text/tokenizer.h"

namespace moraine {

struct TextStreamOptions {
  std::vector<std::string> stop;  // none of them empty
  bool include_stop_str_in_output = false;
  bool skip_special_tokens = true;
  std::vector<Token> kept_tokens;  // special tokens that are never skipped
  int min_tokens = 0;              // a stop string that ends within this many tokens does not count
};

// Turns one output into text, token by token. Joined, the pieces are the text of the whole output up to its
// first stop string. Each piece is whole UTF-8, and none holds what may yet be cut as a stop string.
class TextStream {
 public:
  // The output continues `prompt`, so its first word keeps a space that the start of a text would lose.
  // Takes time in proportion to the stop strings; push() does not. `tokenizer` must outlive the stream.
  TextStream(const Tokenizer& tokenizer, const TextStreamOptions& options,
             std::span<const Token> prompt = {});

  // For another output with the same options, which costs nothing for the stop strings.
  TextStream(const TextStream& sibling, std::span<const Token> prompt);

  ~TextStream();
  TextStream(TextStream&&) noexcept;
  TextStream& operator=(TextStream&&) noexcept;

  // The text that is now safe to send. Nothing follows a stop string.
  std::string push(Token token);

  // The text that was held back, at the end of the output. It too may complete a stop string.
  std::string finish();

  // The stop string that ended the text, if one has. Of several that one token completes, the first to begin.
  std::optional<std::string_view> matched_stop() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace moraine

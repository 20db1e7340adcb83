#include "quantize/windows.h"

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "text/tokenizer/utf8.h"

namespace moraine {
namespace {

// The tokenizer would take any bytes, and the figures would be those of another text.
void require_utf8(std::string_view text, const std::filesystem::path& file) {
  const size_t at = std::min(tokenization::valid_utf8_bytes(text), text.find('\0'));
  if (at == text.size()) return;
  throw Error("{} is not UTF-8 text: line {} has the byte 0x{:02X}; save it as UTF-8", file.string(),
              1 + std::ranges::count(text.substr(0, at), '\n'), static_cast<uint8_t>(text[at]));
}

std::string read_clean_text(const std::filesystem::path& file) {
  constexpr std::string_view kSpace = " \t\n";
  std::string text;
  char previous = 0;
  for (const char c : read_text(file)) {
    if (previous != '\r' || c != '\n') text += c == '\r' ? '\n' : c;
    previous = c;
  }
  require_utf8(text, file);
  text.erase(text.find_last_not_of(kSpace) + 1);
  return text.erase(0, text.find_first_not_of(kSpace));
}

std::vector<Token> opening_tokens(const Tokenizer& tokenizer) {
  std::vector<Token> marked = tokenizer.encode("a", true);
  marked.erase(std::ranges::search(marked, tokenizer.encode("a", false)).begin(), marked.end());
  return marked;
}

}  // namespace

Windows read_windows(const std::filesystem::path& file, const Tokenizer& tokenizer, int length) {
  const std::vector<Token> opening = opening_tokens(tokenizer);
  Windows windows;
  for (const Token token : tokenizer.encode(read_clean_text(file), false)) {
    if (windows.empty() || std::ssize(windows.back()) >= length) windows.push_back(opening);
    windows.back().push_back(token);
  }
  if (!windows.empty() && windows.back().size() < 2) windows.pop_back();
  if (windows.empty()) throw Error("{} has too little text: at least two tokens are needed", file.string());
  return windows;
}

void require_in_vocabulary(const Windows& windows, int vocab_size) {
  for (const std::vector<Token>& window : windows) {
    if (const Token highest = std::ranges::max(window); highest >= vocab_size) {
      throw Error("the text has token {}, but the model has only {}; check that its tokenizer belongs to it",
                  highest, vocab_size);
    }
  }
}

int longest(const Windows& windows) {
  return static_cast<int>(std::ranges::max_element(windows, {}, &std::vector<Token>::size)->size());
}

}  // namespace moraine

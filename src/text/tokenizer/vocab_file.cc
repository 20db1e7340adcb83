#include "text/tokenizer/vocab_file.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/model_file.h"
#include "text/output/text_cursor.h"
#include "text/tokenizer/utf8.h"

namespace moraine::tokenization {
namespace {

Vocabulary read_piece_lines(std::string_view text) {
  if (!is_utf8(text)) throw Error("it is not UTF-8");
  const auto num_lines = std::ranges::count(text, '\n') + 1;
  if (num_lines > Vocabulary::kMaxId) throw Error("it has more than {} lines", Vocabulary::kMaxId);
  Vocabulary vocabulary(num_lines);
  for (Token token = 0; !text.empty(); ++token) {
    const std::string_view line = text.substr(0, text.find('\n'));
    vocabulary.add_piece(trim_end(line), token);
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  }
  return vocabulary;
}

}  // namespace

Pipeline read_vocab_file(const std::filesystem::path& path, const TokenizerConfig& config) {
  const std::string text = read_model_file(path);
  try {
    if (!config.bert) {
      throw Error(
          "it is read for BERT's tokenizer only, and tokenizer_class or model_type names another; have "
          "transformers write tokenizer.json with AutoTokenizer's save_pretrained");
    }
    return {WordPiece(read_piece_lines(text), {.unk_token = config.bert->unk_token})};
  } catch (const Error& error) {
    throw Error("{}: {}", path.string(), error.what());
  }
}

}  // namespace moraine::tokenization

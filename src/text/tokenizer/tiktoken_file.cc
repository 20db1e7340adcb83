#include "text/tokenizer/tiktoken_file.h"

#include <algorithm>
#include <charconv>
#include <ranges>
#include <string>
#include <utility>

#include "base/base64.h"
#include "base/error.h"
#include "base/model_file.h"
#include "text/output/text_cursor.h"
#include "text/tokenizer/byte_alphabet.h"
#include "text/tokenizer/limits.h"

namespace moraine::tokenization {
namespace {

void add_ranked_token(std::string_view line, Bpe& model) {
  const size_t space = std::min(line.find_first_of(" \t"), line.size());
  const std::string piece = to_byte_alphabet(from_base64(line.substr(0, space)).value_or(""));
  const std::string_view digits = trim_start(line.substr(space));
  Token rank = -1;
  const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), rank).ptr;
  if (piece.empty() || end != digits.data() + digits.size() || rank < 0 || rank > Vocabulary::kMaxId) {
    throw Error("it is not a token in base64 and a rank of up to {}", Vocabulary::kMaxId);
  }
  if (model.find(piece) || model.has(rank)) throw Error("it repeats a token or a rank");
  model.add_piece(piece, rank);
}

Bpe read_ranks(std::string_view text) {
  const size_t num_lines = std::min<size_t>(std::ranges::count(text, '\n') + 1, Vocabulary::kMaxId);
  Bpe model(Vocabulary(num_lines), 2 * num_lines);
  int number = 0;
  for (const auto characters : std::views::split(text, '\n')) {
    ++number;
    const std::string_view line = trim_end({characters.begin(), characters.end()});
    try {
      if (!line.empty()) add_ranked_token(line, model);
    } catch (const Error& error) {
      throw Error("line {}: {}", number, error.what());
    }
  }
  for (int byte = 0; byte <= UINT8_MAX; ++byte) {
    if (model.find(to_byte_alphabet(std::string(1, static_cast<char>(byte))))) continue;
    throw Error("it has no token for the byte 0x{:02X}, and may be truncated", byte);
  }
  model.add_merges_of_all_pieces();
  model.options.ignore_merges = true;
  return model;
}

// Ids that are passed over get reserved tokens, as in Kimi's code and in transformers.
AddedTokens special_tokens_after(const Vocabulary& model, const TiktokenFamily& family,
                                 const TokenizerConfig& config) {
  AddedTokens tokens = config.added_tokens_decoder.value_or(config.added_tokens_file);
  if (tokens.empty() && !config.python_class.empty()) {
    throw Error(
        "the ids of its special tokens are only in {:.100}; list them in the added_tokens_decoder of "
        "tokenizer_config.json",
        config.python_class);
  }
  const auto first = static_cast<Token>(model.pieces().size());
  if (tokens.empty()) {
    for (const AddedToken& token : config.extra_special_tokens) tokens.emplace(first + tokens.size(), token);
    return tokens;
  }
  for (const auto& [id, token] : tokens) {
    if (id < 0 || id - first > kMaxReservedTokens || (model.has(id) && model.pieces()[id] != token.content)) {
      throw Error(R"(the added token "{:.100}" has the id {}, which is taken, or far from the file's {})",
                  token.content, id, first);
    }
  }
  const Token end = std::max(first + family.num_reserved_tokens, tokens.rbegin()->first);
  for (Token id = first; id < end; ++id) {
    tokens.try_emplace(id, AddedToken{.content = fmt::format("<|reserved_token_{}|>", id), .special = true});
  }
  return tokens;
}

}  // namespace

Pipeline read_tiktoken_file(const std::filesystem::path& path, const TiktokenFamily& family,
                            const TokenizerConfig& config) {
  const std::string text = read_model_file(path);
  try {
    Pipeline pipeline{.model = read_ranks(text), .has_true_ids = true, .decoding = {.byte_level = true}};
    const AddedTokens added = special_tokens_after(pipeline.vocabulary(), family, config);
    pipeline.added_tokens.assign(added.begin(), added.end());
    if (family.is_nfc) pipeline.normalizer.steps.emplace_back(Nfc{});
    pipeline.pre_tokenizer.steps.emplace_back(Split{Pattern::regex(family.pattern)});
    pipeline.pre_tokenizer.steps.emplace_back(ByteLevel{.add_prefix_space = false, .use_regex = false});
    return pipeline;
  } catch (const Error& error) {
    throw Error("{}: {}", path.string(), error.what());
  }
}

}  // namespace moraine::tokenization

#include "text/tokenizer/decoder.h"

#include <algorithm>
#include <array>
#include <utility>

#include "text/tokenizer/byte_alphabet.h"
#include "text/tokenizer/utf8.h"

namespace moraine::tokenization {
namespace {

void replace_each(std::string& text, std::string_view from, std::string_view to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
}

void join_word_piece(const WordPieceDecoding& rules, bool starts_text, std::string& piece) {
  if (!starts_text) piece = piece.starts_with(rules.prefix) ? piece.substr(rules.prefix.size()) : " " + piece;
  if (!rules.cleanup) return;
  using Change = std::pair<std::string_view, std::string_view>;
  constexpr auto kChanges = std::to_array<Change>({{" .", "."},
                                                   {" ?", "?"},
                                                   {" !", "!"},
                                                   {" ,", ","},
                                                   {" ' ", "'"},
                                                   {" n't", "n't"},
                                                   {" 'm", "'m"},
                                                   {" do not", " don't"},
                                                   {" 's", "'s"},
                                                   {" 've", "'ve"},
                                                   {" 're", "'re"}});
  for (const auto& [from, to] : kChanges) replace_each(piece, from, to);
}

}  // namespace

Decoder::Decoder(DecodingRules rules, std::vector<std::string_view> pieces,
                 std::span<const Token> special_tokens)
    : rules_(std::move(rules)), pieces_(std::move(pieces)), is_special_(pieces_.size()) {
  for (const Token token : special_tokens) is_special_[token] = true;
  bounds_.reserve(pieces_.size() + 1);
  bounds_.push_back(0);
  size_t num_bytes = 0;
  for (const std::string_view piece : pieces_) num_bytes += piece.size();
  Searcher searcher(num_bytes);
  for (Token token = 0; token < size(); ++token) {
    if (has(token)) bytes_ += decode(pieces_[token], false, searcher);
    bounds_.push_back(bytes_.size());
  }
}

std::string_view Decoder::bytes(Token token) const {
  if (!has(token)) return "";
  return std::string_view(bytes_).substr(bounds_[token], bounds_[token + 1] - bounds_[token]);
}

std::string Decoder::decode(std::string_view piece, bool starts_text, Searcher& searcher) const {
  if (rules_.byte_fallback) {
    if (const std::optional<char> byte = from_byte_piece(piece)) return {*byte};
  }
  std::string text(piece);
  if (rules_.space_separated && !starts_text) text.insert(0, " ");
  if (rules_.word_piece) join_word_piece(*rules_.word_piece, starts_text, text);
  for (const Replace& replace : rules_.replacements) {
    text = replace.pattern.replace(text, replace.content, GrowthLimit(piece.size()), searcher);
  }
  if (const auto& metaspace = rules_.metaspace) {
    const bool drops = starts_text && metaspace->prepend_scheme != Metaspace::PrependScheme::never;
    replace_each(text, metaspace->replacement, drops ? "" : " ");
  }
  return rules_.byte_level ? from_byte_alphabet(text).value_or(text) : text;
}

Detokenizer::Detokenizer(const Decoder& decoder, bool skip_special_tokens, std::span<const Token> context)
    : decoder_(decoder),
      skip_special_tokens_(skip_special_tokens),
      num_spaces_to_strip_(decoder.rules_.num_stripped_spaces) {
  // All that the context decides is whether the text has begun.
  std::string text;
  for (size_t i = 0; i < context.size() && text.empty(); ++i) push(context[i], text);
  finish(text);
}

void Detokenizer::push(Token token, std::string& text) {
  if (!decoder_.has(token) || (skip_special_tokens_ && decoder_.is_special_[token])) return;
  const bool starts_text = std::exchange(starts_text_, false);
  const std::string_view piece = decoder_.piece(token);
  if (decoder_.rules_.byte_fallback && from_byte_piece(piece)) {
    push_run_byte(decoder_.bytes(token).front(), text);
    return;
  }
  end_run(text);
  if (starts_text) {
    Searcher searcher(piece.size());
    push_bytes(decoder_.decode(piece, true, searcher), text);
  } else {
    push_bytes(decoder_.bytes(token), text);
  }
}

void Detokenizer::finish(std::string& text) {
  end_run(text);
  if (!unfinished_.empty()) append(kReplacementCharacter, text);
  unfinished_.clear();
}

std::string_view Detokenizer::provisional() const {
  return stripped(std::string_view(run_).substr(0, run_valid_bytes_));
}

void Detokenizer::push_bytes(std::string_view bytes, std::string& text) {
  std::string_view rest = unfinished_.append(bytes);
  while (!rest.empty()) {
    const auto [form, num_bytes] = first_character(rest);
    if (form == Utf8Character::Form::unfinished) break;
    append(form == Utf8Character::Form::whole ? rest.substr(0, num_bytes) : kReplacementCharacter, text);
    rest.remove_prefix(num_bytes);
  }
  unfinished_.erase(0, unfinished_.size() - rest.size());
}

void Detokenizer::push_run_byte(char byte, std::string& text) {
  run_ += byte;
  const auto form = first_character(std::string_view(run_).substr(run_valid_bytes_)).form;
  if (run_is_broken_ || form == Utf8Character::Form::broken) {
    break_run(text);
  } else if (form == Utf8Character::Form::whole) {
    run_valid_bytes_ = run_.size();
  }
}

void Detokenizer::end_run(std::string& text) {
  if (run_valid_bytes_ < run_.size()) break_run(text);
  append(run_, text);
  run_.clear();
  run_valid_bytes_ = 0;
  run_is_broken_ = false;
}

void Detokenizer::break_run(std::string& text) {
  for (size_t i = 0; i < run_.size(); ++i) append(kReplacementCharacter, text);
  run_.clear();
  run_valid_bytes_ = 0;
  run_is_broken_ = true;
}

void Detokenizer::append(std::string_view characters, std::string& text) {
  const std::string_view kept = stripped(characters);
  num_spaces_to_strip_ = kept.empty() ? num_spaces_to_strip_ - characters.size() : 0;
  text += kept;
}

std::string_view Detokenizer::stripped(std::string_view characters) const {
  const std::string_view strippable = characters.substr(0, num_spaces_to_strip_);
  return characters.substr(std::min(strippable.find_first_not_of(' '), strippable.size()));
}

}  // namespace moraine::tokenization

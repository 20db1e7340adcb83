#include "text/tokenizer/model_section.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

// The vocabulary and the merges are too long to give each entry a Field.
namespace moraine::tokenization {
namespace {

Vocabulary read_vocabulary(const Field& field) {
  Vocabulary vocabulary(field.object().size());
  for (const auto [piece, value] : field.object()) {
    uint64_t id = 0;
    if (value.get(id) != simdjson::SUCCESS || id > Vocabulary::kMaxId) {
      Field(value, fmt::format(R"(the id of "{:.100}" in model.vocab)", piece)).refuse();
    }
    vocabulary.add_piece(piece, static_cast<Token>(id));
  }
  return vocabulary;
}

// A merge is "left right", or ["left", "right"] since pieces may hold spaces.
bool read_merge(dom::element merge, Bpe& model) {
  std::string_view left;
  std::string_view right;
  if (std::string_view both; merge.get(both) == simdjson::SUCCESS) {
    if (both.starts_with("#version")) return true;
    if (std::ranges::count(both, ' ') != 1) return false;
    left = both.substr(0, both.find(' '));
    right = both.substr(left.size() + 1);
  } else if (dom::array pair; merge.get(pair) != simdjson::SUCCESS || pair.size() != 2 ||
                              pair.at(0).get(left) != simdjson::SUCCESS ||
                              pair.at(1).get(right) != simdjson::SUCCESS) {
    return false;
  }
  model.add_merge(left, right);
  return true;
}

Bpe read_bpe(const Field& field) {
  field.allow_only({"type", "vocab", "merges", "unk_token", "fuse_unk", "byte_fallback", "ignore_merges",
                    "dropout", "continuing_subword_prefix", "end_of_word_suffix"});
  if (field["dropout"] && field["dropout"].number() != 0) field["dropout"].refuse();
  for (const Field& affix : {field["continuing_subword_prefix"], field["end_of_word_suffix"]}) {
    if (affix && !affix.text().empty()) affix.refuse();
  }

  const dom::array merges = field["merges"].array();
  Bpe model(read_vocabulary(field["vocab"]), merges.size());
  for (const dom::element merge : merges) {
    if (!read_merge(merge, model)) Field(merge, "an entry of model.merges").refuse();
  }

  model.options.byte_fallback = field["byte_fallback"].flag();
  if (field["unk_token"]) model.options.unk_token = field["unk_token"].text();
  model.options.fuse_unk = field["fuse_unk"].flag();
  model.options.ignore_merges = field["ignore_merges"].flag();
  return model;
}

WordPiece read_word_piece(const Field& field) {
  field.allow_only({"type", "vocab", "unk_token", "continuing_subword_prefix", "max_input_chars_per_word"});
  return {read_vocabulary(field["vocab"]),
          {field["unk_token"].text(), field["continuing_subword_prefix"].text(),
           field["max_input_chars_per_word"].count()}};
}

Unigram read_unigram(const Field& field) {
  field.allow_only({"type", "vocab", "unk_id", "byte_fallback"});
  const dom::array entries = field["vocab"].array();
  if (entries.size() > Vocabulary::kMaxId) field["vocab"].refuse_count(Vocabulary::kMaxId);
  Vocabulary vocabulary(entries.size());
  std::vector<double> scores;
  for (const dom::element entry : entries) {
    std::string_view piece;
    double score = 0;
    if (dom::array both; entry.get(both) != simdjson::SUCCESS || both.size() != 2 ||
                         both.at(0).get(piece) != simdjson::SUCCESS ||
                         both.at(1).get(score) != simdjson::SUCCESS) {
      Field(entry, "an entry of model.vocab").refuse();
    }
    vocabulary.add_piece(piece, static_cast<Token>(scores.size()));
    scores.push_back(score);
  }
  const std::optional<Token> unk_id = field["unk_id"] ? std::optional(field["unk_id"].count()) : std::nullopt;
  return {std::move(vocabulary), std::move(scores), {unk_id, field["byte_fallback"].flag()}};
}

// The oldest files do not say.
std::string type_of_model(const Field& field) {
  if (field["type"]) return field["type"].text();
  if (field["vocab"].is_array()) return "Unigram";
  return field["max_input_chars_per_word"] ? "WordPiece" : "BPE";
}

}  // namespace

TokenModel read_model(const Field& field) {
  const std::string type = type_of_model(field);
  if (type == "WordPiece") return read_word_piece(field);
  if (type == "Unigram") return read_unigram(field);
  if (type != "BPE") field["type"].refuse();
  return read_bpe(field);
}

}  // namespace moraine::tokenization

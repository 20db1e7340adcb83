#include "text/tokenizer/tokenizer_file.h"

#include <simdjson.h>

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/model_file.h"
#include "text/tokenizer/limits.h"
#include "text/tokenizer/utf8.h"

namespace moraine::tokenization {
namespace {

namespace dom = simdjson::dom;

// A value of the file that can say where it is. Null reads as absent.
class Field {
 public:
  Field(std::optional<dom::element> value, std::string path) : value_(value), path_(std::move(path)) {}

  explicit operator bool() const { return value_ && !value_->is_null(); }

  Field operator[](std::string_view key) const {
    std::string path = fmt::format("{}{}{:.100}", path_, path_.empty() ? "" : ".", key);
    dom::element member;
    if (object()[key].get(member) != simdjson::SUCCESS) return {std::nullopt, std::move(path)};
    return {member, std::move(path)};
  }

  dom::object object() const { return as<dom::object>("an object"); }
  dom::array array() const { return as<dom::array>("a list"); }
  std::string text() const { return std::string(as<std::string_view>("a string")); }
  bool flag(bool otherwise = false) const { return *this ? as<bool>("true or false") : otherwise; }
  double number() const { return as<double>("a number"); }

  int count() const {
    const auto value = as<uint64_t>("a whole number");
    if (value > Bpe::kMaxId) refuse();
    return static_cast<int>(value);
  }

  std::vector<Field> items(size_t most = kMaxSteps) const {
    if (array().size() > most) refuse_count(most);
    std::vector<Field> items;
    for (const dom::element item : array()) {
      items.emplace_back(item, fmt::format("{}[{}]", path_, items.size()));
    }
    return items;
  }

  // The enumerator whose name stands here. `names` is in the order of the enumeration.
  template <typename Enum>
  Enum choice(std::initializer_list<std::string_view> names) const {
    const auto* found = std::ranges::find(names, text());
    if (found == names.end()) refuse();
    return static_cast<Enum>(found - names.begin());
  }

  void allow_only(std::initializer_list<std::string_view> keys) const {
    for (const auto [key, value] : object()) {
      if (std::ranges::find(keys, key) == keys.end() && !value.is_null()) (*this)[key].refuse();
    }
  }

  [[noreturn]] void refuse() const {
    throw Error("{} is {:.100}, which is not supported", path_, simdjson::minify(*value_));
  }

  [[noreturn]] void refuse_count(size_t most) const {
    throw Error("{:.200} has more than {} entries", path_, most);
  }

 private:
  template <typename T>
  T as(std::string_view expected) const {
    if (!value_) throw Error("{} is missing", path_);
    T result{};
    if (value_->get(result) != simdjson::SUCCESS) {
      throw Error("{} must be {}", path_.empty() ? "the whole" : path_, expected);
    }
    return result;
  }

  std::optional<dom::element> value_;
  std::string path_;
};

// The steps of a stage, with every Sequence opened up. `key` is where a Sequence keeps its own.
std::vector<Field> steps_of(const Field& stage, std::string_view key) {
  if (!stage) return {};
  if (stage["type"].text() != "Sequence") return {stage};
  stage.allow_only({"type", key});
  std::vector<Field> steps;
  for (const Field& item : stage[key].items()) {
    std::ranges::move(steps_of(item, key), std::back_inserter(steps));
    if (steps.size() > kMaxSteps) stage.refuse_count(kMaxSteps);
  }
  return steps;
}

Pattern read_pattern(const Field& pattern) {
  return pattern["Regex"] ? Pattern::regex(pattern["Regex"].text())
                          : Pattern::literal(pattern["String"].text());
}

Replace read_replace(const Field& step) {
  step.allow_only({"type", "pattern", "content"});
  return {read_pattern(step["pattern"]), step["content"].text()};
}

ByteLevel read_byte_level(const Field& step) {
  step.allow_only({"type", "add_prefix_space", "use_regex", "trim_offsets"});
  return {step["add_prefix_space"].flag(true), step["use_regex"].flag(true)};
}

Metaspace read_metaspace(const Field& step) {
  step.allow_only({"type", "replacement", "prepend_scheme", "split", "add_prefix_space", "str_rep"});
  Metaspace metaspace{.replacement = step["replacement"].text(), .split = step["split"].flag(true)};
  const std::string& marker = metaspace.replacement;
  if (marker.empty() || first_character(marker).num_bytes != marker.size()) step["replacement"].refuse();
  if (const Field scheme = step["prepend_scheme"]) {
    metaspace.prepend_scheme = scheme.choice<Metaspace::PrependScheme>({"always", "first", "never"});
  }
  if (!step["add_prefix_space"].flag(true)) metaspace.prepend_scheme = Metaspace::PrependScheme::never;
  return metaspace;
}

Normalizer read_normalizer(const Field& stage) {
  Normalizer normalizer;
  for (const Field& step : steps_of(stage, "normalizers")) {
    const std::string type = step["type"].text();
    if (type == "NFC") {
      step.allow_only({"type"});
      normalizer.steps.emplace_back(Nfc{});
    } else if (type == "Prepend") {
      step.allow_only({"type", "prepend"});
      normalizer.steps.emplace_back(Prepend{step["prepend"].text()});
    } else if (type == "Replace") {
      normalizer.steps.emplace_back(read_replace(step));
    } else {
      step["type"].refuse();
    }
  }
  return normalizer;
}

PreTokenizer read_pre_tokenizer(const Field& stage) {
  PreTokenizer pre_tokenizer;
  for (const Field& step : steps_of(stage, "pretokenizers")) {
    const std::string type = step["type"].text();
    if (type == "Split") {
      step.allow_only({"type", "pattern", "behavior", "invert"});
      const auto behavior = step["behavior"].choice<Split::Behavior>(
          {"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"});
      const bool invert = step["invert"].flag();
      pre_tokenizer.steps.emplace_back(Split{read_pattern(step["pattern"]), behavior, invert});
    } else if (type == "Digits") {
      step.allow_only({"type", "individual_digits"});
      const bool individual = step["individual_digits"].flag();
      pre_tokenizer.steps.emplace_back(
          Split{Pattern::regex(individual ? R"(\p{Rust_Numeric})" : R"(\p{Rust_Numeric}+)")});
    } else if (type == "Whitespace" || type == "WhitespaceSplit") {
      step.allow_only({"type"});
      // The \w of Rust's regex crate also has the two joiners.
      const char* words = type == "Whitespace" ? R"([\w\u200C\u200D]+|[^\w\u200C\u200D\s]+)" : R"(\S+)";
      pre_tokenizer.steps.emplace_back(Split{Pattern::regex(words), Split::Behavior::removed, true});
    } else if (type == "ByteLevel") {
      pre_tokenizer.steps.emplace_back(read_byte_level(step));
    } else if (type == "Metaspace") {
      pre_tokenizer.steps.emplace_back(read_metaspace(step));
    } else {
      step["type"].refuse();
    }
  }
  return pre_tokenizer;
}

// Only the template for a single text: nothing here encodes pairs.
void read_template(const Field& step, Pipeline& pipeline) {
  step.allow_only({"type", "single", "pair", "special_tokens"});
  int num_texts = 0;
  for (const Field& item : step["single"].items()) {
    if (item["Sequence"]) {
      if (item["Sequence"]["id"].text() != "A") item.refuse();
      ++num_texts;
      continue;
    }
    for (const Field& id : step["special_tokens"][item["SpecialToken"]["id"].text()]["ids"].items()) {
      (num_texts == 0 ? pipeline.prefix : pipeline.suffix).push_back(id.count());
    }
  }
  if (num_texts != 1) step["single"].refuse();
  if (pipeline.prefix.size() + pipeline.suffix.size() > kMaxSteps) step["single"].refuse_count(kMaxSteps);
}

void read_post_processor(const Field& stage, Pipeline& pipeline) {
  bool has_template = false;
  for (const Field& step : steps_of(stage, "processors")) {
    const std::string type = step["type"].text();
    if (type == "TemplateProcessing" && !std::exchange(has_template, true)) {
      read_template(step, pipeline);
    } else if (type == "ByteLevel") {
      read_byte_level(step);  // which here moves offsets, and no token
    } else {
      step["type"].refuse();
    }
  }
}

DecodingRules read_decoder(const Field& stage) {
  DecodingRules rules{.space_separated = !stage};
  const std::vector<Field> steps = steps_of(stage, "decoders");
  auto next = steps.begin();
  const auto take = [&](std::string_view type) {
    return next != steps.end() && (*next)["type"].text() == type ? &*next++ : nullptr;
  };
  while (const Field* step = take("Replace")) rules.replacements.push_back(read_replace(*step));
  if (const Field* step = take("Metaspace")) rules.metaspace = read_metaspace(*step);
  if (const Field* step = take("ByteLevel")) {
    read_byte_level(*step);  // whose settings do not bear on decoding
    rules.byte_level = true;
  } else {
    rules.byte_fallback = take("ByteFallback") != nullptr;
  }
  // Before the tokens are fused, Strip would act on each of them.
  const bool fused = take("Fuse") != nullptr || rules.byte_level;
  if (const Field* step = fused ? take("Strip") : nullptr) {
    step->allow_only({"type", "content", "start", "stop"});
    if ((*step)["content"].text() != " " || (*step)["stop"].count() != 0) step->refuse();
    rules.num_stripped_spaces = (*step)["start"].count();
  }
  if (next != steps.end()) (*next)["type"].refuse();
  return rules;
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

Bpe read_model(const Field& field) {
  // The oldest files have no type.
  if (field["type"] && field["type"].text() != "BPE") field["type"].refuse();
  field.allow_only({"type", "vocab", "merges", "unk_token", "fuse_unk", "byte_fallback", "ignore_merges",
                    "dropout", "continuing_subword_prefix", "end_of_word_suffix"});
  if (field["dropout"] && field["dropout"].number() != 0) field["dropout"].refuse();
  for (const Field& affix : {field["continuing_subword_prefix"], field["end_of_word_suffix"]}) {
    if (affix && !affix.text().empty()) affix.refuse();
  }

  // These two are too long to give each entry a Field.
  const dom::object vocab = field["vocab"].object();
  const dom::array merges = field["merges"].array();
  Bpe model(vocab.size(), merges.size());
  for (const auto [piece, value] : vocab) {
    uint64_t id = 0;
    if (value.get(id) != simdjson::SUCCESS || id > Bpe::kMaxId) {
      Field(value, fmt::format(R"(the id of "{:.100}" in model.vocab)", piece)).refuse();
    }
    model.add_piece(piece, static_cast<Token>(id));
  }
  for (const dom::element merge : merges) {
    if (!read_merge(merge, model)) Field(merge, "an entry of model.merges").refuse();
  }

  model.options.byte_fallback = field["byte_fallback"].flag();
  if (field["unk_token"]) model.options.unk_token = field["unk_token"].text();
  model.options.fuse_unk = field["fuse_unk"].flag();
  model.options.ignore_merges = field["ignore_merges"].flag();
  return model;
}

AddedToken read_added_token(const Field& field) {
  field.allow_only({"id", "content", "special", "normalized", "single_word", "lstrip", "rstrip"});
  AddedToken token{.content = field["content"].text()};
  token.special = field["special"].flag();
  token.normalized = field["normalized"].flag(!token.special);
  token.single_word = field["single_word"].flag();
  token.lstrip = field["lstrip"].flag();
  token.rstrip = field["rstrip"].flag();
  return token;
}

Pipeline read_pipeline(const Field& root) {
  // Truncation and padding are left over from the batches of training. transformers switches them off too.
  root.allow_only({"version", "truncation", "padding", "added_tokens", "normalizer", "pre_tokenizer", "model",
                   "post_processor", "decoder"});
  if (root["version"] && root["version"].text() != "1.0") root["version"].refuse();
  Pipeline pipeline{read_model(root["model"])};
  if (const Field tokens = root["added_tokens"]) {
    for (const Field& token : tokens.items(Bpe::kMaxId)) {
      pipeline.added_tokens.emplace_back(token["id"].count(), read_added_token(token));
    }
  }
  pipeline.normalizer = read_normalizer(root["normalizer"]);
  pipeline.pre_tokenizer = read_pre_tokenizer(root["pre_tokenizer"]);
  read_post_processor(root["post_processor"], pipeline);
  pipeline.decoding = read_decoder(root["decoder"]);
  return pipeline;
}

dom::document parse(const std::filesystem::path& path) {
  const std::string text = read_model_file(path);
  dom::parser parser;
  dom::document document;
  if (const auto error = parser.parse_into_document(document, text).error()) {
    throw Error("{} is not valid JSON, and may be truncated: {}", path.string(),
                simdjson::error_message(error));
  }
  return document;
}

}  // namespace

Pipeline read_tokenizer_file(const std::filesystem::path& path) {
  const dom::document document = parse(path);
  try {
    return read_pipeline(Field(document.root(), ""));
  } catch (const Error& error) {
    throw Error("{}: {}", path.string(), error.what());
  }
}

}  // namespace moraine::tokenization

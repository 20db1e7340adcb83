#include "text/tokenizer/tokenizer_file.h"

#include <simdjson.h>

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/base64.h"
#include "base/error.h"
#include "base/model_file.h"
#include "text/tokenizer/field.h"
#include "text/tokenizer/limits.h"
#include "text/tokenizer/model_section.h"
#include "text/tokenizer/utf8.h"

namespace moraine::tokenization {
namespace {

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

BertNormalization read_bert_normalizer(const Field& step) {
  step.allow_only({"type", "clean_text", "handle_chinese_chars", "strip_accents", "lowercase"});
  const Field accents = step["strip_accents"];
  return {step["clean_text"].flag(true), step["handle_chinese_chars"].flag(true),
          accents ? std::optional(accents.flag()) : std::nullopt, step["lowercase"].flag(true)};
}

CharsMap read_chars_map(const Field& step) {
  step.allow_only({"type", "precompiled_charsmap"});
  return CharsMap(from_base64(step["precompiled_charsmap"].text()).value_or(""));
}

// One that has no settings.
void read_plain_normalizer(const Field& step, Normalizer& normalizer) {
  const std::string type = step["type"].text();
  auto& steps = normalizer.steps;
  if (type == "NFC") {
    steps.emplace_back(Nfc{});
  } else if (type == "NFD") {
    steps.emplace_back(Nfd{});
  } else if (type == "NFKD") {
    steps.emplace_back(Nfkd{});
  } else if (type == "NFKC") {
    steps.emplace_back(Nfkd{});
    steps.emplace_back(Nfc{});
  } else if (type == "Lowercase") {
    steps.emplace_back(Lowercase{});
  } else if (type == "StripAccents") {
    steps.emplace_back(Replace{Pattern::regex(R"(\p{Rust_Mark}+)"), ""});
  } else if (type == "Nmt") {
    normalizer.add_nmt_steps();
  } else {
    step["type"].refuse();
  }
  step.allow_only({"type"});
}

Normalizer read_normalizer(const Field& stage) {
  Normalizer normalizer;
  for (const Field& step : steps_of(stage, "normalizers")) {
    const std::string type = step["type"].text();
    if (type == "Prepend") {
      step.allow_only({"type", "prepend"});
      normalizer.steps.emplace_back(Prepend{step["prepend"].text()});
    } else if (type == "Replace") {
      normalizer.steps.emplace_back(read_replace(step));
    } else if (type == "Strip") {
      step.allow_only({"type", "strip_left", "strip_right"});
      normalizer.steps.emplace_back(Strip{step["strip_left"].flag(), step["strip_right"].flag()});
    } else if (type == "BertNormalizer") {
      normalizer.add_bert_steps(read_bert_normalizer(step));
    } else if (type == "Precompiled") {
      normalizer.steps.emplace_back(read_chars_map(step));
    } else {
      read_plain_normalizer(step, normalizer);
    }
  }
  return normalizer;
}

Split::Behavior read_behavior(const Field& field) {
  return field.choice<Split::Behavior>(
      {"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"});
}

PreTokenizer::Step read_splitting_step(const Field& step) {
  const std::string type = step["type"].text();
  if (type == "ByteLevel") return read_byte_level(step);
  if (type == "Metaspace") return read_metaspace(step);
  if (type == "Split") {
    step.allow_only({"type", "pattern", "behavior", "invert"});
    return Split{read_pattern(step["pattern"]), read_behavior(step["behavior"]), step["invert"].flag()};
  }
  if (type == "Digits") {
    step.allow_only({"type", "individual_digits"});
    const bool individual = step["individual_digits"].flag();
    return Split{Pattern::regex(individual ? R"(\p{Rust_Numeric})" : R"(\p{Rust_Numeric}+)")};
  }
  if (type == "Punctuation") {
    step.allow_only({"type", "behavior"});
    return Split{Pattern::regex(R"(\p{Rust_Punctuation})"),
                 step["behavior"] ? read_behavior(step["behavior"]) : Split::Behavior::isolated};
  }
  if (type != "Whitespace" && type != "WhitespaceSplit" && type != "BertPreTokenizer") step["type"].refuse();
  step.allow_only({"type"});
  if (type == "WhitespaceSplit") return split_at_spaces();
  if (type == "BertPreTokenizer") return split_as_bert();
  // The \w of Rust's regex crate also has the two joiners.
  return Split{Pattern::regex(R"([\w\u200C\u200D]+|[^\w\u200C\u200D\s]+)"), Split::Behavior::removed, true};
}

// The "single" or the "pair" of a TemplateProcessing.
std::vector<PairPart> read_parts(const Field& step, const Field& items) {
  std::vector<PairPart> parts;
  for (const Field& item : items.items()) {
    const Field part = item["Sequence"] ? item["Sequence"] : item["SpecialToken"];
    const int type = part["type_id"] ? part["type_id"].count() : 0;
    if (item["Sequence"]) {
      parts.push_back(
          {part["id"].choice<int>({"A", "B"}) == 0 ? PairPart::kFirstText : PairPart::kSecondText, type});
      continue;
    }
    for (const Field& id : step["special_tokens"][part["id"].text()]["ids"].items()) {
      parts.push_back({id.count(), type});
    }
  }
  if (parts.size() > kMaxSteps) items.refuse_count(kMaxSteps);
  return parts;
}

void read_template(const Field& step, Pipeline& pipeline) {
  step.allow_only({"type", "single", "pair", "special_tokens"});
  int num_texts = 0;
  for (const PairPart& part : read_parts(step, step["single"])) {
    if (part.token == PairPart::kSecondText) step["single"].refuse();
    if (part.token == PairPart::kFirstText) {
      ++num_texts;
    } else {
      (num_texts == 0 ? pipeline.prefix : pipeline.suffix).push_back(part.token);
    }
  }
  if (num_texts != 1) step["single"].refuse();
  if (step["pair"]) pipeline.pair = read_parts(step, step["pair"]);
}

// Of a token that is given as its piece and its id.
Token read_id_of(const Field& token) {
  const std::vector<Field> both = token.items();
  if (both.size() != 2) token.refuse();
  return both[1].count();
}

void read_post_processor(const Field& stage, Pipeline& pipeline) {
  bool has_frame = false;
  for (const Field& step : steps_of(stage, "processors")) {
    const std::string type = step["type"].text();
    if (type != "ByteLevel" && std::exchange(has_frame, true)) step["type"].refuse();
    if (type == "TemplateProcessing") {
      read_template(step, pipeline);
    } else if (type == "BertProcessing") {
      step.allow_only({"type", "cls", "sep"});
      pipeline.frame_as_bert(read_id_of(step["cls"]), read_id_of(step["sep"]));
    } else if (type == "RobertaProcessing") {
      step.allow_only(
          {"type", "cls", "sep", "trim_offsets", "add_prefix_space"});  // the two move offsets only
      pipeline.frame_as_roberta(read_id_of(step["cls"]), read_id_of(step["sep"]));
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
  if (const Field* step = take("WordPiece")) {
    step->allow_only({"type", "prefix", "cleanup"});
    rules.word_piece = {(*step)["prefix"].text(), (*step)["cleanup"].flag(true)};
    if (next != steps.end()) (*next)["type"].refuse();
  }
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
    for (const Field& token : tokens.items(Vocabulary::kMaxId)) {
      pipeline.added_tokens.emplace_back(token["id"].count(), read_added_token(token));
    }
  }
  pipeline.normalizer = read_normalizer(root["normalizer"]);
  for (const Field& step : steps_of(root["pre_tokenizer"], "pretokenizers")) {
    pipeline.pre_tokenizer.steps.push_back(read_splitting_step(step));
  }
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

#include "cli/flags/model_flags.h"

#include "base/json.h"
#include "checkpoint/overrides.h"
#include "cli/parsing/flag_values.h"

namespace moraine::cli {

ModelFlags::ModelFlags(CommandLine& line, std::string* next_positional) {
  line.section("Model");
  line.positional("MODEL", "A folder, a GGUF file or a Hugging Face id", name_);
  line.add("--model", "MODEL", "The same, as a flag", flagged_name_);
  line.flag_file("--config", "Flags in YAML, which those given here overrule");
  line.add("--revision", "NAME", "Branch, tag or commit of a Hugging Face model", revision_);
  line.add("--download-dir", "FOLDER", "Where Hugging Face models are kept (the hub cache)", download_dir_);
  line.value("--mmproj", "FILE", "The vision encoder of a GGUF model (the one beside it)",
             [this](const std::string& file) { mmproj_ = file; });
  line.add("--tokenizer", "NAME", "A folder or id with the tokenizer and chat template (MODEL)", tokenizer_);
  line.add("--tokenizer-revision", "NAME", "As --revision, for that", tokenizer_revision_);
  add_override_flags(line);
  line.check([this, next_positional] {
    if (!flagged_name_.empty()) {
      if (next_positional != nullptr && next_positional->empty()) next_positional->swap(name_);
      if (!name_.empty() && name_ != flagged_name_) {
        throw UsageError("--model: the model is already given, by an argument without a flag");
      }
      name_ = flagged_name_;
    }
    if (name_.empty()) throw UsageError("a model is needed: put a folder or an id right after the command");
  });
}

// Flags are set in the order of their declaration, so the two for the rope win, as in vLLM.
void ModelFlags::add_override_flags(CommandLine& line) {
  line.json("--hf-overrides", "Keys in place of those of config.json",
            json_reader([this](const Config& keys) { add_overrides(keys.json()); }));
  line.json("--rope-scaling", R"(Such as {"rope_type": "yarn", "factor": 4})",
            json_reader([this](const Config& rope) { add_overrides({{"rope_scaling", rope.json()}}); }));
  line.value("--rope-theta", "X", "The base of the rope (the model's)",
             [this](const std::string& text) { add_overrides({{"rope_theta", parse_number(text, 1)}}); });
}

void ModelFlags::add_overrides(const Json& more) {
  Json all = overrides_.empty() ? Json::object() : parse_json(overrides_, "the overrides");
  all.update(more, /*merge_objects=*/true);
  if (!all.empty()) overrides_ = to_text(all);
}

bool ModelFlags::has_other_tokenizer() const {
  return (!tokenizer_.empty() && tokenizer_ != name_) ||
         (!tokenizer_revision_.empty() && tokenizer_revision_ != revision_);
}

Checkpoint ModelFlags::open(CheckpointParts parts) const {
  // First, so that a mistake in it does not wait for the weights to download.
  std::filesystem::path other_tokenizer;
  if (parts.tokenizer && has_other_tokenizer()) {
    other_tokenizer =
        find_tokenizer(tokenizer_.empty() ? name_ : tokenizer_,
                       tokenizer_revision_.empty() ? "main" : tokenizer_revision_, download_dir_);
    parts.tokenizer = false;
  }
  Checkpoint checkpoint = open_checkpoint(name_, parts, revision_, download_dir_, mmproj_);
  checkpoint.other_tokenizer = std::move(other_tokenizer);
  override_config(checkpoint, overrides_);
  return checkpoint;
}

bool ModelFlags::is_bare_config() const {
  const std::filesystem::path file = name_;
  std::error_code absent;
  return file.extension() == ".json" && is_regular_file(file, absent);
}

Checkpoint ModelFlags::open_without_weights(bool with_tokenizer) const {
  if (!is_bare_config()) return open({.tokenizer = with_tokenizer, .weights = false});
  Checkpoint checkpoint{
      .name = name_, .folder = std::filesystem::absolute(name_).parent_path(), .config = Config::read(name_)};
  override_config(checkpoint, overrides_);
  return checkpoint;
}

}  // namespace moraine::cli

// The files that moraine writes for itself, and that of --config.
#include <set>

#include "base/file.h"
#include "base/json.h"
#include "cli/parsing/flag_file.h"
#include "cli/run_batch/resume_note.h"
#include "engine/balancing/load_file.h"
#include "engine/cache/block_file.h"
#include "engine/weights/cache_folder.h"
#include "support/paths.h"
#include "targets.h"

namespace moraine::fuzz {
namespace {

void run_flag_file(std::string_view input) {
  const testing::TempDir dir;
  for (const cli::FlagSetting& setting : cli::read_flag_file(dir.write("flags.yaml", input))) {
    require(setting.line >= 1, "a setting has a line");
    for (const std::vector<cli::FlagSetting>& model : setting.models) {
      for (const cli::FlagSetting& own : model) require(own.models.empty(), "models do not nest");
    }
  }
}

Seeds resume_note_seeds() {
  const testing::TempDir dir;
  const cli::ResumeNote note{.input = "a6",
                             .release = "0.2.0",
                             .flags = {{"--seed", "5"}},
                             .files = {{"config.json", "c0"}},
                             .model_name = "tiny",
                             .max_model_len = 64};
  note.write(dir.path() / "note");
  return {read_text(dir.path() / "note"),
          read_text(testing::fixture("releases/0.1.0/unfinished.jsonl.moraine-resume"))};
}

void run_resume_note(std::string_view input) {
  const testing::TempDir dir;
  const std::optional<cli::ResumeNote> note = cli::ResumeNote::read(dir.write("note", input));
  if (!note) throw Error("it is empty");
  const std::optional<std::string> conflict = note->conflict_with({});
  if (note->version != cli::ResumeNote::kVersion) return require(conflict.has_value(), "versions do not mix");
  require(note->write(dir.path() / "again") &&
              cli::ResumeNote::read(dir.path() / "again").value().conflict_with({}) == conflict,
          "a note can be written and read again");
}

void run_expert_loads(std::string_view input) {
  constexpr int kNumExperts = 6;
  const testing::TempDir dir;
  const ModelShape model{.num_layers = 3, .num_experts = kNumExperts};
  const ExpertLoads loads = read_expert_loads(dir.write("loads.json", input), model);
  for (const auto& [layer, load] : loads) {
    const ExpertPlacement placement = balanced_placement(load, /*num_redundant=*/2, /*num_ranks=*/4);
    std::set<int> placed;
    for (const std::vector<int>& experts : placement) placed.insert(experts.begin(), experts.end());
    require(placed.size() == kNumExperts, "every expert has a rank");
    require(imbalance(placement, load) > 0.999, "the fullest rank has at least the mean");
  }
}

Seeds block_file_seeds() {
  const testing::TempDir dir;
  require(!write_block_file(dir.path() / "block",
                            {std::vector(40, std::byte{7}), {}, std::vector(3, std::byte{9})}),
          "a seed can be written");
  return {read_text(dir.path() / "block")};
}

void run_block_file(std::string_view input) {
  static const std::string written = block_file_seeds()[0];
  const testing::TempDir dir;
  if (!read_block_file(File(dir.write("block", input)))) throw Error("it is damaged");
  require(input == written, "any damage shows");
}

Seeds weight_note_seeds() {
  return {R"({"version": 1, "origin": "a/b", "contents": "c0", "weights": {"stamp": "1", "checksum": "2"},
              "sources": {"/model.safetensors": {"stamp": "3", "checksum": "4"}}})"};
}

void run_weight_note(std::string_view input) {
  const testing::TempDir dir;
  for (const auto& file : {dir.write("key.moraine-note", input), dir.write("key.moraine-weights", "w")}) {
    permissions(file, std::filesystem::perms::owner_read | std::filesystem::perms::owner_write);
  }
  const CacheFolder folder(dir.path());
  const std::optional<CacheFolder::Entry> entry = folder.find("key");
  folder.sweep();
  require(is_empty(dir.path()) == !entry, "just the entries that cannot be read are swept away");
  if (!entry) throw Error("it is damaged");
  CacheNote later = entry->note;
  later.origin += "/moved";
  folder.refresh("key", later);
  require(folder.notes().at("key") == later, "a note can be written and read again");
}

}  // namespace

const Target flag_file_target{"flag_file", run_flag_file, [] { return seed_lines("flag_files.txt"); }};
const Target resume_note_target{"resume_note", run_resume_note, resume_note_seeds};
const Target expert_loads_target{"expert_loads", run_expert_loads,
                                 [] { return seed_lines("expert_loads.txt"); }};
const Target block_file_target{"block_file", run_block_file, block_file_seeds};
const Target weight_note_target{"weight_note", run_weight_note, weight_note_seeds};

}  // namespace moraine::fuzz

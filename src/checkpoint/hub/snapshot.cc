#include "checkpoint/hub/snapshot.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/vocabulary_file.h"
#include "checkpoint/hub/cache.h"

namespace moraine::hub {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kAnnouncedBytes = 1 << 20;

bool contains(const FileNames& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

// The files of fixed names that a model may be without.
FileNames optional_files(CheckpointParts parts) {
  FileNames names = {"preprocessor_config.json", "processor_config.json", "generation_config.json",
                     "quant_model_description.json"};
  if (parts.tokenizer) {
    names.insert(names.end(), {"added_tokens.json", "special_tokens_map.json", "chat_template.jinja",
                               "chat_template.json", "tokenizer_config.json"});
  }
  return names;
}

// Without another file, what needs it fails. Without these, a model has other defaults and stop tokens.
bool shapes_answers(const std::string& name) {
  return name == "generation_config.json" || name == "tokenizer_config.json";
}

// The needed files among `names`, but for shards. Those that a model can do without come first, so that a
// snapshot whose download was cut short never passes for a usable one.
FileNames choose_files(const FileNames& names, CheckpointParts parts) {
  FileNames chosen = optional_files(parts);
  if (const auto description = find_description(names); description && !contains(chosen, *description)) {
    chosen.push_back(*description);
  }
  chosen.emplace_back("config.json");
  if (parts.tokenizer) {
    for (const std::string& name : names) {
      if (name.starts_with("additional_chat_templates/")) chosen.push_back(name);
    }
    chosen.push_back(find_vocabulary_file(names).value_or(""));
  }
  if (parts.weights) chosen.push_back(find_weights(names).value_or(""));
  std::erase_if(chosen, [&](const std::string& name) { return !contains(names, name); });
  return chosen;
}

// Those of the index among `names`, if there is one; it must be in the snapshot.
FileNames shards_of(const fs::path& snapshot, const FileNames& names) {
  const auto index = std::ranges::find_if(names, is_index);
  if (index == names.end()) return {};
  std::set<std::string> shards;
  for (const auto& [tensor, shard] : read_index(snapshot / *index)) shards.insert(shard);
  return {shards.begin(), shards.end()};
}

FileNames absent_from(const fs::path& snapshot, FileNames names) {
  std::erase_if(names, [&](const std::string& name) { return exists(snapshot / name); });
  return names;
}

// The files without which the snapshot cannot be used at all.
FileNames absent_essentials(const fs::path& snapshot, CheckpointParts parts) {
  FileNames essentials = {"config.json"};
  if (parts.tokenizer) {
    essentials.push_back(vocabulary_file_in(snapshot).value_or("tokenizer.json").filename());
  }
  if (parts.weights) essentials.push_back(find_weights(list_folder(snapshot)).value_or("model.safetensors"));
  const FileNames absent = absent_from(snapshot, essentials);
  return absent.empty() ? absent_from(snapshot, shards_of(snapshot, essentials)) : absent;
}

class Download {
 public:
  Download(const std::string& id, const Cache& cache, const Settings& settings)
      : id_(id), root_(settings.cache), cache_(cache), repository_(id, settings) {}

  void run(const Listing& listing, CheckpointParts parts) {
    const auto& [commit, names] = listing;
    if (parts.weights && !find_weights(names)) throw Error("{}", explain_no_weights(names, id_));
    if (!contains(names, "config.json")) {
      throw Error("{} has no config.json; name a model in the transformers format", id_);
    }
    const FileNames chosen = choose_files(names, parts);
    fetch(commit, chosen);
    fetch(commit, shards_of(cache_.snapshot(commit), chosen));
    for (const std::string& name : optional_files({})) {
      if (!contains(names, name)) cache_.mark_absent(commit, name);
    }
  }

 private:
  void fetch(const std::string& commit, const FileNames& names) {
    std::vector<RemoteFile> files;
    create_directories(root_);
    const auto free_bytes = static_cast<int64_t>(space(root_).available);
    int64_t bytes = 0;
    for (const std::string& name : absent_from(cache_.snapshot(commit), names)) {
      const int64_t more = cache_.missing_bytes(files.emplace_back(repository_.describe(commit, name)));
      if (more > free_bytes - bytes) {
        throw Error("{} does not fit in the {} that are free in {}; make room, or point HF_HOME elsewhere",
                    id_, format_bytes(free_bytes), root_.string());
      }
      bytes += more;
    }
    if (bytes >= kAnnouncedBytes) {
      log_info("downloading {} of {} into {}", format_bytes(bytes), id_, root_.string());
    }
    Progress progress("downloading " + id_, bytes, Progress::Unit::bytes);
    for (const RemoteFile& file : files) cache_.add(commit, file, repository_, progress);
  }

  std::string id_;
  fs::path root_;
  const Cache& cache_;
  Repository repository_;
};

// The files that a snapshot lacks, or may lack if the commit's `names` are not known.
FileNames find_gaps(const Cache& cache, const std::string& commit, const std::optional<FileNames>& names,
                    CheckpointParts parts) {
  FileNames gaps =
      absent_from(cache.snapshot(commit), names ? choose_files(*names, parts) : optional_files(parts));
  if (!names) {
    std::erase_if(gaps, [&](const std::string& name) { return cache.is_marked_absent(commit, name); });
  }
  return gaps;
}

// Fetches the optional files of a snapshot that has the essential ones, or says what it is used without.
void complete_snapshot(const std::string& id, const Cache& cache, const std::string& commit,
                       CheckpointParts parts, const Settings& settings) {
  std::optional<FileNames> names = cache.listed_names(commit);
  FileNames gaps = find_gaps(cache, commit, names, parts);
  if (gaps.empty()) return;
  std::string cause = "the hub is not asked, as HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set";
  try {
    if (!settings.is_offline) {
      Settings asking = settings;
      // Most such snapshots lack nothing, and a machine without a network should not wait long to start.
      if (std::ranges::none_of(gaps, shapes_answers)) asking.max_attempts = 1;
      names = Repository(id, asking).list(commit).names;
      Download(id, cache, settings).run({commit, *names}, parts);
      return;
    }
  } catch (const std::runtime_error& error) {  // the hub's or the file system's
    cause = error.what();
  }
  gaps = find_gaps(cache, commit, names, parts);
  const auto vital = std::ranges::find_if(gaps, shapes_answers);
  if (names && vital != gaps.end()) {
    throw Error(
        "the cache lacks the {} of {}, which sets defaults and stop tokens, and it cannot be fetched: {}. To "
        "run without it, give the folder {}",
        *vital, id, cause, cache.snapshot(commit).string());
  }
  if (gaps.empty()) return;
  log_warning("going on without {}{}{}: {}", fmt::join(gaps, ", "),
              names ? "" : ", which the model may or may not have",
              vital == gaps.end() ? "" : ", so defaults and stop tokens may not be its own", cause);
}

fs::path find_or_download(const std::string& id, const std::string& revision, CheckpointParts parts,
                          const Settings& settings) {
  const Cache cache(settings, id);
  const std::optional<std::string> commit = cache.find_commit(revision);
  const FileNames absent =
      commit ? absent_essentials(cache.snapshot(*commit), parts) : FileNames{"config.json"};
  if (absent.empty()) {
    complete_snapshot(id, cache, *commit, parts, settings);
    return cache.snapshot(*commit);
  }
  if (settings.is_offline) {
    throw Error(
        "{} is not a folder, and the cache in {} lacks its {}; unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE "
        "to download it",
        id, settings.cache.string(), absent.front());
  }
  const Listing listing = Repository(id, settings).list(revision);
  Download(id, cache, settings).run(listing, parts);
  // Last, so that an update which breaks off leaves the old snapshot in use.
  cache.set_commit(revision, listing.commit);
  return cache.snapshot(listing.commit);
}

}  // namespace

bool is_model_id(std::string_view text) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  const auto is_name = [&](std::string_view name) {
    return !name.empty() && name.size() <= 96 && is_word(name.front()) && is_word(name.back()) &&
           std::ranges::all_of(name, [&](char c) { return is_word(c) || c == '-' || c == '.'; }) &&
           name.find("--") == std::string_view::npos;
  };
  const size_t slash = text.find('/');
  return slash != std::string_view::npos && is_name(text.substr(0, slash)) && is_name(text.substr(slash + 1));
}

fs::path fetch_snapshot(const std::string& id, const std::string& revision, CheckpointParts parts,
                        const Settings& settings) {
  if (!stays_inside(revision)) throw Error("\"{}\" is not a branch, a tag or a commit", revision);
  try {
    return find_or_download(id, revision, parts, settings);
  } catch (const fs::filesystem_error& error) {
    throw Error("cannot use {} in the model cache: {}; fix that, or point HF_HOME elsewhere",
                error.path1().string(), error.code().message());
  }
}

}  // namespace moraine::hub

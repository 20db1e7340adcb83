#include "checkpoint/hub/snapshot.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/hub/cache.h"

namespace moraine::hub {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kAnnouncedBytes = 1 << 20;

bool contains(const FileNames& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

// The needed files among `names`, but for shards. Those that a model can do without come first, so that a
// snapshot whose download was cut short never passes for a usable one.
FileNames choose_files(const FileNames& names, CheckpointParts parts) {
  FileNames chosen = {"preprocessor_config.json", "processor_config.json", "generation_config.json",
                      find_description(names).value_or(""), "config.json"};
  if (parts.tokenizer) {
    chosen.insert(chosen.end(), {"added_tokens.json", "special_tokens_map.json", "chat_template.jinja",
                                 "chat_template.json", "tokenizer_config.json"});
    for (const std::string& name : names) {
      if (name.starts_with("additional_chat_templates/")) chosen.push_back(name);
    }
    chosen.emplace_back("tokenizer.json");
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
  if (parts.tokenizer) essentials.emplace_back("tokenizer.json");
  if (parts.weights) essentials.push_back(find_weights(list_folder(snapshot)).value_or("model.safetensors"));
  const FileNames absent = absent_from(snapshot, essentials);
  return absent.empty() ? absent_from(snapshot, shards_of(snapshot, essentials)) : absent;
}

class Download {
 public:
  Download(const std::string& id, const Cache& cache, const Settings& settings)
      : id_(id), root_(settings.cache), cache_(cache), repository_(id, settings) {}

  fs::path run(const std::string& revision, CheckpointParts parts) {
    const auto [commit, names] = repository_.list(revision);
    if (parts.weights && !find_weights(names)) throw Error("{}", explain_no_weights(names, id_));
    if (!contains(names, "config.json")) {
      throw Error("{} has no config.json; name a model in the transformers format", id_);
    }
    const FileNames chosen = choose_files(names, parts);
    fetch(commit, chosen);
    fetch(commit, shards_of(cache_.snapshot(commit), chosen));
    // Last, so that an update which breaks off leaves the old snapshot in use.
    cache_.set_commit(revision, commit);
    return cache_.snapshot(commit);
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

fs::path find_or_download(const std::string& id, const std::string& revision, CheckpointParts parts,
                          const Settings& settings) {
  const Cache cache(settings.cache, id);
  const std::optional<std::string> commit = cache.find_commit(revision);
  fs::path snapshot = cache.snapshot(commit.value_or(""));
  FileNames absent = commit ? absent_essentials(snapshot, parts) : FileNames{"config.json"};
  const bool is_usable = absent.empty();
  if (is_usable) absent = absent_from(snapshot, choose_files(cache.known_names(*commit), parts));
  if (absent.empty()) return snapshot;

  try {
    if (!settings.is_offline) return Download(id, cache, settings).run(is_usable ? *commit : revision, parts);
    throw Error("{} is not a folder, and the cache in {} lacks its {}; unset HF_HUB_OFFLINE to download it",
                id, settings.cache.string(), absent.front());
  } catch (const Error& error) {
    if (!is_usable) throw;
    log_warning("going on without {}: {}", fmt::join(absent, ", "), error.what());
    return snapshot;
  }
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

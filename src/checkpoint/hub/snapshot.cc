#include "checkpoint/hub/snapshot.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <functional>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/vocabulary_file.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/gguf_choice.h"
#include "checkpoint/smoothing_factors.h"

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
                     "quant_model_description.json", std::string(kSentenceModules)};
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
  FileNames chosen = find_sentence_files(names);
  for (const std::string& name : optional_files(parts)) {
    if (name != kSentenceModules) chosen.push_back(name);
  }
  if (const auto description = find_description(names); description && !contains(chosen, *description)) {
    chosen.push_back(*description);
  }
  chosen.emplace_back(kModelOptConfig);
  chosen.emplace_back(kGptqConfig);
  if (parts.weights) chosen.emplace_back(SmoothingFactors::kFileName);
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
    const FileNames chosen = choose_files(names, parts);
    fetch(commit, chosen);
    fetch(commit, shards_of(cache_.snapshot(commit), chosen));
    for (const std::string& name : optional_files({})) {
      if (!contains(names, name)) cache_.mark_absent(commit, name);
    }
  }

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

 private:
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

bool is_for_generating(const fs::path& snapshot) {
  const std::string config = exists(snapshot / "config.json") ? read_text(snapshot / "config.json") : "";
  return config.find("ForCausalLM") != std::string::npos ||
         config.find("ForConditionalGeneration") != std::string::npos;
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
  if (names && contains(gaps, kSentenceModules)) {
    throw Error("the cache lacks the {} of {}, which says how it pools, and it cannot be fetched: {}",
                kSentenceModules, id, cause);
  }
  // Few such models have one, and then their weights do not load without it.
  if (is_for_generating(cache.snapshot(commit))) std::erase(gaps, kSentenceModules);
  if (gaps.empty()) return;
  log_warning("going on without {}{}{}: {}", fmt::join(gaps, ", "),
              names ? "" : ", which the model may or may not have",
              vital == gaps.end() ? "" : ", so defaults and stop tokens may not be its own", cause);
}

bool means_gguf(const FileNames& names, const std::string& tag) {
  return !tag.empty() || (has_gguf_model(names) && !find_weights(names));
}

// The model's parts, and then its projector if it has one.
FileNames gguf_files(const FileNames& names, const std::string& tag, const std::string& place) {
  FileNames files = choose_gguf_model(names, tag, place);
  for (const std::string& part : files) {
    if (!contains(names, part)) throw Error("{} lacks {}, a part of the model", place, part);
  }
  if (const auto projector = choose_gguf_projector(names, files.front())) files.push_back(*projector);
  return files;
}

fs::path download_gguf(const std::string& id, const std::string& tag, const Listing& listing,
                       const Cache& cache, const Settings& settings) {
  const FileNames files = gguf_files(listing.names, tag, id);
  Download(id, cache, settings).fetch(listing.commit, files);
  cache.keep_listing(listing);
  return cache.snapshot(listing.commit) / files.front();
}

// Nothing, unless a GGUF model is meant and all its parts are in the snapshot.
std::optional<fs::path> find_cached_gguf(const std::string& id, const std::string& tag, const Cache& cache,
                                         const std::string& commit, const Settings& settings) {
  const fs::path snapshot = cache.snapshot(commit);
  const std::optional<FileNames> listed = cache.listed_names(commit);
  const FileNames names = listed ? *listed : cache.present_names(commit);
  if (!means_gguf(names, tag)) return std::nullopt;
  FileNames files;
  try {
    files = gguf_files(names, tag, listed ? id : fmt::format("the cached copy of {}", id));
  } catch (const Error& error) {
    if (settings.is_offline) {
      throw Error("{}. The hub is not asked, as HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set", error.what());
    }
    return std::nullopt;  // the hub may have more
  }
  const FileNames absent = absent_from(snapshot, files);
  if (listed && absent.empty()) return snapshot / files.front();
  if (has_gguf_model(absent)) {
    if (!settings.is_offline) return std::nullopt;
    throw Error(
        "the cache in {} lacks the {} of {}; unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE to download it",
        settings.cache.string(), absent.front(), id);
  }

  // Another program filled the cache. The tag may fit a file better that it left, and there may be a
  // projector.
  std::string cause = "HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set";
  std::optional<Listing> listing;
  try {
    Settings asking = settings;
    asking.max_attempts = 1;
    if (!settings.is_offline) listing = Repository(id, asking).list(commit);
  } catch (const Error& error) {
    cause = error.what();
  }
  if (listing && !means_gguf(listing->names, tag)) return std::nullopt;
  if (listing) return download_gguf(id, tag, *listing, cache, settings);
  log_warning("going on with {} and what else is cached of {}: {}", files.front(), id, cause);
  return snapshot / files.front();
}

[[noreturn]] void refuse_offline(const std::string& id, std::string_view absent, const Settings& settings) {
  throw Error(
      "{} is not a folder, and the cache in {} lacks its {}; unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE "
      "to download it",
      id, settings.cache.string(), absent);
}

fs::path find_or_download(const std::string& id, const std::string& tag, const std::string& revision,
                          CheckpointParts parts, const Settings& settings) {
  const Cache cache(settings, id);
  const std::optional<std::string> commit = cache.find_commit(revision);
  if (const auto file = commit ? find_cached_gguf(id, tag, cache, *commit, settings) : std::nullopt) {
    return *file;
  }
  FileNames absent = {tag.empty() ? "config.json" : tag};
  if (commit && tag.empty()) absent = absent_essentials(cache.snapshot(*commit), parts);
  if (absent.empty()) {
    complete_snapshot(id, cache, *commit, parts, settings);
    return cache.snapshot(*commit);
  }
  if (settings.is_offline) refuse_offline(id, absent.front(), settings);
  const Listing listing = Repository(id, settings).list(revision);
  fs::path found = cache.snapshot(listing.commit);
  // A command that reads no weights has no need of so large a download, unless a tag asks for it.
  const bool config_will_do = tag.empty() && !parts.weights && contains(listing.names, "config.json");
  if (means_gguf(listing.names, tag) && !config_will_do) {
    found = download_gguf(id, tag, listing, cache, settings);
  } else if (parts.weights && !find_weights(listing.names)) {
    throw Error("{}", explain_no_weights(listing.names, id));
  } else if (!contains(listing.names, "config.json")) {
    throw Error("{} has no config.json; name a model in the transformers format", id);
  } else {
    Download(id, cache, settings).run(listing, parts);
  }
  // Last, so that an update which breaks off leaves the old snapshot in use.
  cache.set_commit(revision, listing.commit);
  return found;
}

fs::path find_or_download_tokenizer(const std::string& id, const std::string& revision,
                                    const Settings& settings) {
  constexpr CheckpointParts kParts{.weights = false};
  const Cache cache(settings, id);
  if (const auto commit = cache.find_commit(revision);
      commit && vocabulary_file_in(cache.snapshot(*commit))) {
    complete_snapshot(id, cache, *commit, kParts, settings);
    return cache.snapshot(*commit);
  }
  if (settings.is_offline) refuse_offline(id, "tokenizer.json", settings);
  const Listing listing = Repository(id, settings).list(revision);
  if (!find_vocabulary_file(listing.names)) {
    throw Error("{} has no tokenizer.json; give --tokenizer a repository that has one", id);
  }
  Download(id, cache, settings).run(listing, kParts);
  cache.set_commit(revision, listing.commit);
  return cache.snapshot(listing.commit);
}

fs::path find_or_download_adapter(const std::string& id, const std::string& revision,
                                  const Settings& settings) {
  const FileNames files = {std::string(kAdapterWeights), std::string(kAdapterConfig)};
  const Cache cache(settings, id);
  if (const auto commit = cache.find_commit(revision);
      commit && absent_from(cache.snapshot(*commit), files).empty()) {
    return cache.snapshot(*commit);
  }
  if (settings.is_offline) refuse_offline(id, kAdapterWeights, settings);
  const Listing listing = Repository(id, settings).list(revision);
  for (const std::string& name : files) {
    if (!contains(listing.names, name)) throw Error("{} has no {}; name an adapter of peft's", id, name);
  }
  Download(id, cache, settings).fetch(listing.commit, files);
  cache.set_commit(revision, listing.commit);
  return cache.snapshot(listing.commit);
}

fs::path use_cache(const std::string& revision, const std::function<fs::path()>& find) {
  if (!stays_inside(revision)) throw Error("\"{}\" is not a branch, a tag or a commit", revision);
  try {
    return find();
  } catch (const fs::filesystem_error& error) {
    throw Error("cannot use {} in the model cache: {}; fix that, or point HF_HOME elsewhere",
                error.path1().string(), error.code().message());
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
  if (text.ends_with(':')) return false;
  text = text.substr(0, text.find(':'));
  const size_t slash = text.find('/');
  return slash != std::string_view::npos && is_name(text.substr(0, slash)) && is_name(text.substr(slash + 1));
}

fs::path fetch_snapshot(const std::string& model, const std::string& revision, CheckpointParts parts,
                        const Settings& settings) {
  const size_t colon = model.find(':');
  const std::string tag = colon == std::string::npos ? "" : model.substr(colon + 1);
  return use_cache(revision,
                   [&] { return find_or_download(model.substr(0, colon), tag, revision, parts, settings); });
}

fs::path fetch_tokenizer(const std::string& id, const std::string& revision, const Settings& settings) {
  return use_cache(revision, [&] { return find_or_download_tokenizer(id, revision, settings); });
}

fs::path fetch_adapter(const std::string& id, const Settings& settings) {
  return use_cache("main", [&] { return find_or_download_adapter(id, "main", settings); });
}

}  // namespace moraine::hub

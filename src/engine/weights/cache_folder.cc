#include "engine/weights/cache_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <set>

#include "base/error.h"
#include "base/file_writing.h"
#include "base/json.h"
#include "base/log.h"
#include "checkpoint/config.h"

namespace moraine {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kWeightsEnding = ".moraine-weights";
constexpr std::string_view kNoteEnding = ".moraine-note";
constexpr std::string_view kPartialEnding = ".moraine-partial";

constexpr int kOwnFileFlags = O_CLOEXEC | O_NOFOLLOW;

bool is_named(const File& file, const fs::path& path) {
  struct stat opened{};
  struct stat named{};
  return fstat(file.descriptor(), &opened) == 0 && lstat(path.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

// A file system without locks stops nobody.
bool is_taken(const File& file) {
  return flock(file.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

void wait_for(const File& file) {
  while (flock(file.descriptor(), LOCK_EX) != 0 && errno == EINTR) {
  }
}

std::set<std::string> keys_in(const fs::path& folder) {
  std::set<std::string> keys;
  for (const fs::path& file : fs::directory_iterator(folder)) {
    const std::string ending = file.extension();
    if ((ending == kWeightsEnding || ending == kNoteEnding || ending == kPartialEnding) &&
        is_own_file(file)) {
      keys.insert(file.stem());
    }
  }
  return keys;
}

void remove_if_abandoned(const fs::path& partial) {
  const int descriptor = open(partial.c_str(), O_RDWR | kOwnFileFlags);
  if (descriptor < 0) return;
  const File file(partial, descriptor);
  if (!is_taken(file) && is_named(file, partial)) unlink(partial.c_str());
}

Json known_file_json(const KnownFile& file) { return {{"stamp", file.stamp}, {"checksum", file.checksum}}; }

KnownFile parse_known_file(const Config& json) {
  return {json.get<std::string>("stamp"), json.get<std::string>("checksum")};
}

}  // namespace

// Held for moments, so that nobody sees half a note, or weights whose note is yet to come.
class CacheFolder::Lock {
 public:
  explicit Lock(const fs::path& folder) : folder_(folder, open(folder.c_str(), O_RDONLY | O_CLOEXEC)) {
    wait_for(folder_);
  }

 private:
  File folder_;
};

// Whoever had the file may have published or removed it.
CacheFolder::Claim::Claim(const fs::path& path) {
  do {
    const int descriptor = open(path.c_str(), O_RDWR | O_CREAT | kOwnFileFlags, 0600);
    if (descriptor < 0) {
      throw Error("cannot write in {}: {}; give --weight-cache-dir another folder",
                  path.parent_path().string(), errno_text());
    }
    file_ = std::make_unique<File>(path, descriptor);
    if (is_taken(*file_)) {
      log_info("waiting for another run or rank, which is writing {}", path.string());
      wait_for(*file_);
    }
  } while (!is_named(*file_, path));
  if (!is_own_file(path) || ftruncate(file_->descriptor(), 0) != 0) {
    throw Error("{} is in the way; remove it, or give --weight-cache-dir another folder", path.string());
  }
}

CacheFolder::Claim::~Claim() {
  if (is_named(*file_, file_->path())) unlink(file_->path().c_str());
}

CacheFolder::CacheFolder(fs::path path) : path_(std::move(path)) {
  if (const std::error_code error = make_private_folder(path_)) {
    throw Error("cannot make the folder {}: {}; give --weight-cache-dir another", path_.string(),
                error.message());
  }
}

fs::path CacheFolder::file_of(const std::string& key, std::string_view ending) const {
  return path_ / fmt::format("{}{}", key, ending);
}

// One that is damaged, or of another version, is as good as none.
std::optional<CacheNote> CacheFolder::read_note(const std::string& key) const {
  if (!is_own_file(file_of(key, kNoteEnding))) return std::nullopt;
  try {
    const Config json = Config::read(file_of(key, kNoteEnding));
    if (json.get<int>("version") != CacheNote::kVersion) return std::nullopt;
    CacheNote note{json.get<std::string>("origin"), json.get<std::string>("contents"),
                   parse_known_file(json.get<Config>("weights"))};
    const auto sources = json.get<Config>("sources");
    for (const std::string& path : sources.keys()) {
      note.sources[path] = parse_known_file(sources.get<Config>(path));
    }
    return note;
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool CacheFolder::write_note(const std::string& key, const CacheNote& note) const {
  Json json = {{"version", CacheNote::kVersion},
               {"origin", note.origin},
               {"contents", note.contents},
               {"weights", known_file_json(note.weights)},
               {"sources", Json::object()}};
  for (const auto& [path, source] : note.sources) json["sources"][path] = known_file_json(source);
  const std::string text = to_text(json, 2) + "\n";
  const fs::path path = file_of(key, kNoteEnding);
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | kOwnFileFlags, 0600);
  if (descriptor < 0) return false;
  const File file(path, descriptor);
  return write_all(descriptor, std::as_bytes(std::span(text)));
}

std::map<std::string, CacheNote> CacheFolder::notes() const {
  const Lock lock(path_);
  std::map<std::string, CacheNote> notes;
  for (const std::string& key : keys_in(path_)) {
    if (std::optional<CacheNote> note = read_note(key)) notes[key] = *std::move(note);
  }
  return notes;
}

std::optional<CacheFolder::Entry> CacheFolder::find(const std::string& key) const {
  const Lock lock(path_);
  std::optional<CacheNote> note = read_note(key);
  if (!note || !is_own_file(file_of(key, kWeightsEnding))) return std::nullopt;
  return Entry{*std::move(note), std::make_unique<File>(file_of(key, kWeightsEnding))};
}

CacheFolder::Claim CacheFolder::claim(const std::string& key) const {
  return Claim(file_of(key, kPartialEnding));
}

// A run that has the weights mapped keeps them.
void CacheFolder::remove_unlocked(const std::string& key) const {
  unlink(file_of(key, kWeightsEnding).c_str());
  unlink(file_of(key, kNoteEnding).c_str());
}

void CacheFolder::remove(const std::string& key) const {
  const Lock lock(path_);
  remove_unlocked(key);
}

std::unique_ptr<const File> CacheFolder::publish(const std::string& key, const Claim& claim,
                                                 CacheNote note) const {
  const Lock lock(path_);
  const fs::path path = file_of(key, kWeightsEnding);
  if (rename(claim.file().path().c_str(), path.c_str()) == 0) {
    auto weights = std::make_unique<File>(path);
    note.weights.stamp = stamp_text(*weights);
    if (write_note(key, note)) return weights;
  }
  const std::string cause = errno_text();
  remove_unlocked(key);
  throw Error("cannot write {}: {}; make room, or give --weight-cache-dir another folder", path.string(),
              cause);
}

void CacheFolder::refresh(const std::string& key, const CacheNote& note) const {
  const Lock lock(path_);
  const std::optional<CacheNote> stored = read_note(key);
  if (!stored || stored->weights.checksum != note.weights.checksum) return;
  if (stored == note) {
    utimensat(AT_FDCWD, file_of(key, kNoteEnding).c_str(), nullptr, 0);
  } else {
    write_note(key, note);
  }
}

void CacheFolder::sweep() const {
  constexpr std::chrono::days kLifetime(30);
  const Lock lock(path_);
  for (const std::string& key : keys_in(path_)) {
    remove_if_abandoned(file_of(key, kPartialEnding));
    std::error_code absent;
    const bool is_whole = read_note(key) && is_own_file(file_of(key, kWeightsEnding));
    if (!is_whole ||
        last_write_time(file_of(key, kNoteEnding), absent) < fs::file_time_type::clock::now() - kLifetime) {
      remove_unlocked(key);
    }
  }
}

}  // namespace moraine

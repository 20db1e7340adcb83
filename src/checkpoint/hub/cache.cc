#include "checkpoint/hub/cache.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "base/sha256.h"
#include "checkpoint/config.h"

namespace moraine::hub {
namespace {

namespace fs = std::filesystem;

constexpr int kListingVersion = 1;

// A file that is created if need be, with the folders that lead to it.
class WritableFile {
 public:
  explicit WritableFile(fs::path path) : path_(std::move(path)) {
    create_directories(path_.parent_path());
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor_ < 0) fail();
  }
  ~WritableFile() { close(descriptor_); }
  WritableFile(const WritableFile&) = delete;
  WritableFile& operator=(const WritableFile&) = delete;

  int64_t size() const { return lseek(descriptor_, 0, SEEK_END); }

  void write(int64_t position, std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), position);
      if (count < 0) fail();
      position += count;
      bytes.remove_prefix(count);
    }
  }

  // So that a crash cannot leave a whole file's name on part of its bytes.
  void sync() const {
    if (fsync(descriptor_) != 0) fail();
  }

  // Held until the file is closed or the process ends. Some network file systems have no locks. Two processes
  // may then download a file at once, which is only wasteful: they write the same bytes to the same places.
  void lock(std::string_view guarded) const {
    if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return;
    if (errno == ENOLCK || errno == ENOSYS || errno == EOPNOTSUPP) return;
    if (errno != EWOULDBLOCK) fail();
    log_info("waiting for another process that is downloading {}", guarded);
    if (flock(descriptor_, LOCK_EX) != 0) fail();
  }

 private:
  [[noreturn]] void fail() const {
    throw fs::filesystem_error("cannot write", path_, {errno, std::generic_category()});
  }

  fs::path path_;
  int descriptor_;
};

fs::path partial(const fs::path& blob) { return blob.string() + ".incomplete"; }

int64_t size_or_zero(const fs::path& path) {
  std::error_code error;
  const uintmax_t size = file_size(path, error);
  return error ? 0 : static_cast<int64_t>(size);
}

std::string hex_digest(auto hash, std::string_view preamble, const File& file) {
  hash.add(preamble);
  std::vector<std::byte> buffer(1 << 20);
  for (int64_t position = 0; position < file.size(); position += std::ssize(buffer)) {
    buffer.resize(std::min(std::ssize(buffer), file.size() - position));
    file.read(position, buffer);
    hash.add(buffer);
  }
  return fmt::format("{:02x}", fmt::join(hash.finish(), ""));
}

bool is_intact(const fs::path& path, const RemoteFile& expected) {
  const File file(path);
  if (file.size() != expected.size) return false;
  switch (expected.etag.size()) {
    case 64: return hex_digest(Sha256(), "", file) == expected.etag;
    case 40: return hex_digest(Sha1(), fmt::format("blob {}{}", file.size(), '\0'), file) == expected.etag;
    default: return true;  // a mirror's own etag says nothing of the contents
  }
}

// Renames the partial file if it is right, and else removes it.
bool finish_blob(const fs::path& blob, const RemoteFile& file) {
  const fs::path path = partial(blob);
  if (!is_intact(path, file)) {
    fs::remove(path);
    return false;
  }
  fs::rename(path, blob);
  return true;
}

void download_blob(const fs::path& blob, const RemoteFile& file, Repository& repository, Progress& progress) {
  // If the check fails, the part left by an earlier run may be to blame: that earns one fresh start.
  for (bool is_resumed = true; is_resumed;) {
    const WritableFile out(partial(blob));
    const int64_t start = out.size();
    is_resumed = start > 0;
    repository.download(file, start, [&](int64_t position, std::string_view bytes) {
      out.write(position, bytes);
      progress.advance(std::ssize(bytes));
    });
    out.sync();
    try {
      if (finish_blob(blob, file)) return;
    } catch (const std::runtime_error&) {
      // Without locks, another process may have renamed it first.
      if (exists(partial(blob)) || !exists(blob)) throw;
      if (is_intact(blob, file)) return;
      fs::remove(blob);
    }
  }
  throw Error("{} arrived damaged: its checksum is not {}; run again, and check any proxy or mirror",
              file.name, file.etag);
}

}  // namespace

Cache::Cache(const Settings& settings, std::string id) : uses_symlinks_(settings.uses_symlinks) {
  const std::string name = "models--" + id.replace(id.find('/'), 1, "--");
  folder_ = settings.cache / name;
  locks_ = settings.cache / ".locks" / name;
}

std::optional<std::string> Cache::find_commit(const std::string& revision) const {
  const fs::path ref = folder_ / "refs" / revision;
  const std::string commit = is_regular_file(ref) ? read_text(ref).substr(0, 40) : revision;
  return is_commit(commit) && is_directory(snapshot(commit)) ? std::optional(commit) : std::nullopt;
}

void Cache::set_commit(const std::string& revision, const std::string& commit) const {
  if (find_commit(revision) == commit) return;
  write_whole(folder_ / "refs" / revision, commit);
}

// Whatever lies in refs/ counts as a revision, so a failure must leave nothing there.
void Cache::write_whole(const fs::path& path, std::string_view text) const {
  const fs::path draft = partial(folder_ / "blobs" / fmt::format("ref.{}", gettid()));
  const WritableFile file(draft);
  file.write(0, text);
  file.sync();
  create_directories(path.parent_path());
  fs::rename(draft, path);
}

std::optional<FileNames> Cache::listed_names(const std::string& commit) const {
  if (access(own_listing(commit).c_str(), R_OK) == 0) {
    const Config listing = Config::read(own_listing(commit));
    if (listing.get<int>("version") == kListingVersion) return listing.get<FileNames>("files");
  }
  const fs::path tree = folder_ / "trees" / (commit + ".json");
  // huggingface_hub makes it readable by its owner alone.
  if (access(tree.c_str(), R_OK) != 0) return std::nullopt;
  return Config::read(tree).get<Config>("files").keys();
}

void Cache::keep_listing(const Listing& listing) const {
  try {
    write_whole(own_listing(listing.commit),
                to_text({{"version", kListingVersion}, {"files", listing.names}}));
  } catch (const fs::filesystem_error& error) {
    log_warning("the hub will be asked again at the next start: {}", error.what());
  }
}

FileNames Cache::present_names(const std::string& commit) const {
  FileNames names;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(snapshot(commit))) {
    if (entry.is_regular_file()) names.push_back(entry.path().lexically_relative(snapshot(commit)));
  }
  return names;
}

bool Cache::is_marked_absent(const std::string& commit, const std::string& name) const {
  return access((folder_ / ".no_exist" / commit / name).c_str(), F_OK) == 0;
}

void Cache::mark_absent(const std::string& commit, const std::string& name) const {
  // A cache that is read-only still serves; the hub is then asked at each start.
  std::error_code ignored;
  create_directories(folder_ / ".no_exist" / commit, ignored);
  const std::ofstream mark(folder_ / ".no_exist" / commit / name);
}

int64_t Cache::missing_bytes(const RemoteFile& file) const {
  if (size_or_zero(blob(file)) == file.size) return 0;
  return std::max<int64_t>(file.size - size_or_zero(partial(blob(file))), 0);
}

void Cache::add(const std::string& commit, const RemoteFile& file, Repository& repository,
                Progress& progress) const {
  const WritableFile lock_file(locks_ / (file.etag + ".lock"));
  lock_file.lock(file.name);
  const fs::path link = (snapshot(commit) / file.name).lexically_normal();
  if (exists(link)) return;
  const bool is_new = !exists(blob(file)) || size_or_zero(blob(file)) != file.size;
  if (is_new) download_blob(blob(file), file, repository, progress);

  create_directories(link.parent_path());
  // Made under another name, since there may be a link that leads nowhere, or another process at the same.
  const fs::path draft = partial(fmt::format("{}.{}", blob(file).string(), gettid()));
  fs::remove(draft);
  if (uses_symlinks_) {
    create_symlink(blob(file).lexically_normal().lexically_relative(link.parent_path()), draft);
  } else if (is_new) {
    fs::rename(blob(file), draft);
  } else {
    copy_file(blob(file), draft);  // other snapshots may link to it
  }
  fs::rename(draft, link);
}

}  // namespace moraine::hub

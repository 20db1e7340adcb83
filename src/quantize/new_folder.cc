#include "quantize/new_folder.h"

#include <unistd.h>

#include "base/error.h"
#include "base/file_lock.h"

namespace moraine {
namespace {

namespace fs = std::filesystem;

NewFolder::Handle open_handle(const fs::path& path) { return {std::fopen(path.c_str(), "re"), std::fclose}; }

void flush_to_disk(const fs::path& path) {
  const NewFolder::Handle file = open_handle(path);
  if (!file || fsync(fileno(file.get())) != 0) {
    throw Error("cannot write {}: {}", path.string(), errno_text());
  }
}

}  // namespace

NewFolder::NewFolder(const fs::path& destination)
    : destination_(destination.has_filename() ? destination : destination.parent_path()),
      path_(destination_.parent_path() /
            fmt::format(".moraine-partial-{:016x}", hash_value(destination_.filename()))) {
  require_free_destination();
  lock();
  std::error_code failure;
  remove_all(path_, failure);  // what a killed run has left
  if (failure || !create_directories(path_, failure)) {
    throw Error("cannot create {}: {}", destination_.string(), failure.message());
  }
  lock();
}

void NewFolder::lock() {
  lock_ = open_handle(path_);
  if (lock_) lock_for_writing(fileno(lock_.get()), destination_);
}

NewFolder::~NewFolder() {
  std::error_code ignored;
  remove_all(path_, ignored);
}

void NewFolder::publish() {
  for (const fs::directory_entry& entry : fs::directory_iterator(path_)) flush_to_disk(entry);
  require_free_destination();
  // A folder can replace only an empty one, so even a race loses nothing.
  if (std::rename(path_.c_str(), destination_.c_str()) != 0) {
    throw Error("cannot create {}: {}", destination_.string(), errno_text());
  }
}

void NewFolder::require_free_destination() const {
  std::error_code absent;
  if (exists(symlink_status(destination_, absent))) {
    throw Error("{} exists already, and is never overwritten; remove it or name another folder",
                destination_.string());
  }
}

}  // namespace moraine

#include "quantize/new_folder.h"

#include <unistd.h>

#include <cstdio>
#include <memory>
#include <random>

#include "base/error.h"

namespace moraine {
namespace {

namespace fs = std::filesystem;

void flush_to_disk(const fs::path& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "r"), std::fclose);
  if (!file || fsync(fileno(file.get())) != 0) {
    throw Error("cannot write {}: {}", path.string(), errno_text());
  }
}

}  // namespace

NewFolder::NewFolder(const fs::path& destination)
    : destination_(destination.has_filename() ? destination : destination.parent_path()),
      path_(destination_.parent_path() / fmt::format(".moraine-partial-{:08x}", std::random_device()())) {
  require_free_destination();
  std::error_code failure;
  if (!create_directories(path_, failure)) {
    throw Error("cannot create {}: {}", destination_.string(), failure.message());
  }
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

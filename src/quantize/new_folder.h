#pragma once

#include <filesystem>

namespace moraine {

// A folder that appears whole or not at all. It is filled under a hidden name beside its destination, and
// removed unless it is published.
class NewFolder {
 public:
  // Throws if something is at `destination` already.
  explicit NewFolder(const std::filesystem::path& destination);
  ~NewFolder();
  NewFolder(const NewFolder&) = delete;
  NewFolder& operator=(const NewFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

  // Waits until the files are on the disk, and gives the folder its name.
  void publish();

 private:
  void require_free_destination() const;

  std::filesystem::path destination_;
  std::filesystem::path path_;
};

}  // namespace moraine

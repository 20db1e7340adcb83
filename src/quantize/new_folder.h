#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>

namespace moraine {

// A folder that appears whole or not at all. It is filled under a hidden name beside its destination, and
// removed unless it is published: at the latest by the next one with that destination.
class NewFolder {
 public:
  using Handle = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

  // Throws if something is at `destination` already, or is on its way there.
  explicit NewFolder(const std::filesystem::path& destination);
  ~NewFolder();
  NewFolder(const NewFolder&) = delete;
  NewFolder& operator=(const NewFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

  // Waits until the files are on the disk, and gives the folder its name.
  void publish();

 private:
  void require_free_destination() const;
  void lock();

  std::filesystem::path destination_;
  std::filesystem::path path_;
  Handle lock_{nullptr, std::fclose};  // tells a folder in use from an abandoned one
};

}  // namespace moraine

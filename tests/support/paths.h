#pragma once

#include <filesystem>
#include <string_view>

namespace moraine::testing {

// A file or folder under tests/fixtures.
std::filesystem::path fixture(std::string_view name);

// A path under the `shared` folder beside the checkout. It may be absent: skip then, and say so.
std::filesystem::path shared(std::string_view name);

std::filesystem::path moraine_binary();

// An empty folder that is removed with everything in it.
class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  const std::filesystem::path& path() const { return path_; }

  // Creates the file and the folders that lead to it.
  std::filesystem::path write(std::string_view name, std::string_view contents) const;

  // Copies the contents of a fixture here, for a test to alter.
  void copy_fixture(std::string_view name) const;

 private:
  std::filesystem::path path_;
};

}  // namespace moraine::testing

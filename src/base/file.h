#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

namespace moraine {

// A file open for reading at any offset, from any thread. Reads copy instead of mapping, so that a model's
// files never count towards resident memory, and a file that shrinks gives an error, not a SIGBUS.
class File {
 public:
  explicit File(std::filesystem::path path);
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  const std::filesystem::path& path() const { return path_; }
  int64_t size() const { return size_; }

  // Fills all of `out`, or throws.
  void read(int64_t offset, std::span<std::byte> out) const;

 private:
  std::filesystem::path path_;
  int descriptor_;
  int64_t size_;
};

// The whole of a UTF-8 file or pipe, without its byte-order mark.
std::string read_text(const std::filesystem::path& path);

}  // namespace moraine

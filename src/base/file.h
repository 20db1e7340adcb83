#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

namespace moraine {

// What the file system knows of a file. Writing to it moves `changed_ns`, which nobody can set back.
struct FileStamp {
  uint64_t device = 0;
  uint64_t inode = 0;
  int64_t size = 0;
  int64_t modified_ns = 0;
  int64_t changed_ns = 0;

  bool operator==(const FileStamp&) const = default;
};

// A file open for reading at any offset, from any thread. Reads copy instead of mapping, so that a model's
// files never count towards resident memory, and a file that shrinks gives an error, not a SIGBUS.
class File {
 public:
  explicit File(const std::filesystem::path& path);

  // Takes over the result of a call that opens it, and throws if that has failed.
  File(std::filesystem::path path, int descriptor);

  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  int64_t size() const { return size_; }  // when it was opened
  FileStamp stamp() const;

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

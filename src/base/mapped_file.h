#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/file.h"
#include "base/pages.h"

namespace moraine {

// Some bytes of a file.
struct ByteRange {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

// A file as memory to read, whose pages the system brings in and drops again. These calls change how
// fast bytes come, and never what they are.
class MappedFile {
 public:
  enum class Reading {
    huge_pages,    // all of it will be wanted
    single_pages,  // nothing around a page is read with it
  };

  explicit MappedFile(std::unique_ptr<const File> file);

  const File& file() const { return *file_; }
  const std::byte* data() const { return addresses_.data(); }

  void expect(ByteRange range, Reading reading) const;

  // Starts reading what is not in memory, and does not wait for it.
  void fetch(ByteRange range) const;

  // Reads and maps it now.
  void populate(ByteRange range) const;

  bool is_resident(ByteRange range) const;

  // These pages are to go first when memory runs short.
  void mark_cold(ByteRange range) const;

  // Puts a copy on the process's own huge pages in the place of whole huge pages of the file. Other threads
  // may read them meanwhile.
  void hold(ByteRange range) const;

  // Frees the system's copy of what no process has mapped.
  void drop_unmapped(ByteRange range) const;

  // Whether the file was written to since it was mapped. Reading beyond its end would be a SIGBUS.
  bool has_changed() const;

 private:
  void advise(ByteRange range, int advice) const;

  std::unique_ptr<const File> file_;
  FileStamp stamp_;
  Pages addresses_;
};

}  // namespace moraine

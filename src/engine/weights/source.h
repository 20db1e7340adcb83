#pragma once

#include <functional>
#include <map>
#include <optional>

#include "base/thread_pool.h"
#include "checkpoint/checkpoint.h"
#include "device/weight_files.h"
#include "engine/options.h"

namespace moraine {

// Its files are the very ones that `weights` reads, whatever their names lead to by now.
WeightSource weight_source(const Checkpoint& checkpoint, const Weights& weights, const EngineOptions& options,
                           int rank);

// A checksum of the file holds for as long as this does. Empty on a tmpfs, where a write through a mapping
// can leave it as it was.
std::string stamp_text(const File& file);

// Also empty while a second write, within a tick of the file system's clock, would leave it as it is.
std::string settled_stamp(const File& file);

// A file's checksum, which holds for as long as its stamp does.
struct KnownFile {
  std::string stamp;  // empty if it proves nothing
  std::string checksum;

  bool operator==(const KnownFile&) const = default;
};

// The checksums of a source's files, for all that is kept on disk under their name. The program counts as one
// of them, since another build may give other bits.
class ChecksummedSource {
 public:
  // The checksum that an earlier run has noted for a stamp, so that a start need not read every byte.
  using Recall = std::function<std::optional<std::string>(const std::string& stamp)>;

  static constexpr const char* kProgram = "/proc/self/exe";

  // Before the weights are read.
  explicit ChecksummedSource(WeightSource source);

  const std::filesystem::path& origin() const { return source_.origin; }
  const std::string& settings() const { return source_.settings; }

  // Only the first call does anything.
  void sum(ThreadPool& pool, const Recall& recall);

  // Once it is summed.
  const std::string& contents() const { return contents_; }  // a digest of the files and the config
  const std::map<std::string, KnownFile>& files() const { return files_; }  // by path

  // Since it was made. Throws an Error that names the file.
  void require_unchanged() const;

 private:
  WeightSource source_;
  std::vector<FileStamp> stamps_;  // without the program's, which cannot be written to
  std::string contents_;
  std::map<std::string, KnownFile> files_;
};

// A digest of these, to name files by.
std::string key_from(std::initializer_list<std::string_view> parts);

}  // namespace moraine

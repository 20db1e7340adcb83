#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/progress.h"
#include "checkpoint/hub/repository.h"

namespace moraine::hub {

// One model's part of the cache that huggingface_hub also uses:
//
//   models--OWNER--NAME/refs/REVISION          holds a commit
//                      /snapshots/COMMIT/FILE  links to a blob
//                      /blobs/ETAG             is whole and checked; until then it is ETAG.incomplete
//                      /trees/COMMIT.json      lists the commit's files, if huggingface_hub wrote it
//                      /.no_exist/COMMIT/FILE  is empty, and says that the commit has no such file
//                      /moraine/COMMIT.json   lists the commit's files too, where a tag chooses among them
//   .locks/models--OWNER--NAME/ETAG.lock
class Cache {
 public:
  Cache(const Settings& settings, std::string id);

  std::optional<std::string> find_commit(const std::string& revision) const;
  void set_commit(const std::string& revision, const std::string& commit) const;

  std::filesystem::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

  // All the files that the commit has, whether or not they are here, if the cache has a list of them.
  std::optional<FileNames> listed_names(const std::string& commit) const;
  void keep_listing(const Listing& listing) const;

  // The files that are here, in any folder.
  FileNames present_names(const std::string& commit) const;

  // That a file is not in a snapshot says nothing: transformers fetches only those that it needs.
  bool is_marked_absent(const std::string& commit, const std::string& name) const;
  void mark_absent(const std::string& commit, const std::string& name) const;

  int64_t missing_bytes(const RemoteFile& file) const;

  // Brings a file into a snapshot, downloading what is missing of it.
  void add(const std::string& commit, const RemoteFile& file, Repository& repository,
           Progress& progress) const;

 private:
  std::filesystem::path own_listing(const std::string& commit) const {
    return folder_ / "moraine" / (commit + ".json");
  }
  void write_whole(const std::filesystem::path& path, std::string_view text) const;
  std::filesystem::path blob(const RemoteFile& file) const { return folder_ / "blobs" / file.etag; }

  std::filesystem::path folder_;
  std::filesystem::path locks_;
  bool uses_symlinks_;
};

}  // namespace moraine::hub

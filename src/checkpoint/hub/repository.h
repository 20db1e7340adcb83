#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "checkpoint/file_names.h"
#include "checkpoint/hub/http.h"

namespace moraine::hub {

struct Listing {
  std::string commit;
  FileNames names;
};

struct RemoteFile {
  std::string name;
  std::string url_path;
  std::string etag;  // the SHA-256 of a large file, or Git's SHA-1 of a small one
  int64_t size = 0;
};

bool is_commit(std::string_view revision);

// A model on the hub. The commits, names and etags that it returns are safe to use in paths. What the hub
// refuses is thrown with advice.
class Repository {
 public:
  Repository(std::string id, const Settings& settings) : id_(std::move(id)), http_(settings) {}

  Listing list(const std::string& revision);
  RemoteFile describe(const std::string& commit, const std::string& name);

  // Delivers the file from `position` to its end, reconnecting for as long as that brings more.
  void download(const RemoteFile& file, int64_t position, const Sink& sink);

 private:
  [[noreturn]] void refuse(const Response& response, std::string_view wanted) const;

  std::string id_;
  HttpClient http_;
};

}  // namespace moraine::hub

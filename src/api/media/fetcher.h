#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>

#include "api/media/options.h"
#include "api/request_limits.h"

namespace moraine {

// Gets the files that one request names, from where the options allow. They share one allowance of time and
// of bytes.
class MediaFetcher {
 public:
  explicit MediaFetcher(const MediaOptions& options) : options_(options) {}

  // Takes a data:, file:, http: or https: URL. It may wait for the network.
  std::string fetch(std::string_view url);

 private:
  class Url;

  std::string read_file(const Url& url) const;
  std::string download(Url url) const;

  const MediaOptions& options_;
  std::chrono::steady_clock::time_point deadline_ = std::chrono::steady_clock::now() + options_.fetch_timeout;
  size_t bytes_left_ = kMaxFetchedBytes;
};

}  // namespace moraine

#include "api/media/fetcher.h"

#include <curl/curl.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>
#include <memory>

#include "api/media/data_url.h"
#include "base/error.h"
#include "base/file.h"
#include "base/numbers.h"

namespace moraine {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxRedirects = 5;

[[noreturn]] void refuse_fetched_size() {
  throw Error("the images that a request fetches may have {} together", format_bytes(kMaxFetchedBytes));
}

// Holds on to whatever a path leads to, without opening it, so that it can be judged and then read with no
// chance for a link to change in between.
class PinnedPath {
 public:
  explicit PinnedPath(const fs::path& path) : descriptor_(open(path.c_str(), O_PATH | O_CLOEXEC)) {}
  ~PinnedPath() { close(descriptor_); }
  PinnedPath(const PinnedPath&) = delete;
  PinnedPath& operator=(const PinnedPath&) = delete;

  fs::path link() const { return fmt::format("/proc/self/fd/{}", descriptor_); }

  bool is_file_inside(const fs::path& folder) const {
    std::error_code absent;
    const fs::path target = read_symlink(link(), absent);
    return is_regular_file(link(), absent) && std::ranges::mismatch(folder, target).in1 == folder.end();
  }

 private:
  int descriptor_;
};

struct Download {
  size_t max_bytes = 0;
  std::string body;
  long status = 0;
  std::string redirect;  // an absolute URL, or empty
};

size_t keep_piece(char* bytes, size_t /*one*/, size_t count, void* context) {
  auto& download = *static_cast<Download*>(context);
  if (download.body.size() + count > download.max_bytes) return 0;
  download.body.append(bytes, count);
  return count;
}

// One GET, which follows no redirect.
Download get_once(CURLU* url, size_t max_bytes, std::chrono::milliseconds timeout) {
  const std::unique_ptr<CURL, void (*)(CURL*)> owner(curl_easy_init(), curl_easy_cleanup);
  CURL* curl = owner.get();
  if (curl == nullptr) throw std::bad_alloc();
  Download download{.max_bytes = max_bytes};
  curl_easy_setopt(curl, CURLOPT_CURLU, url);
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "moraine");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, std::max<long>(timeout.count(), 1));  // 0 would be none
  curl_easy_setopt(curl, CURLOPT_MAXFILESIZE_LARGE, static_cast<curl_off_t>(max_bytes));
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, keep_piece);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &download);

  const CURLcode code = curl_easy_perform(curl);
  if (code == CURLE_WRITE_ERROR || code == CURLE_FILESIZE_EXCEEDED) refuse_fetched_size();
  if (code != CURLE_OK) throw Error("the image cannot be fetched: {}", curl_easy_strerror(code));
  const char* redirect = nullptr;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &download.status);
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr) download.redirect = redirect;
  return download;
}

}  // namespace

// Parsed once, by libcurl, so that the host which is judged is the host which is called.
class MediaFetcher::Url {
 public:
  explicit Url(std::string_view text) {
    const CURLUcode code =
        curl_url_set(get(), CURLUPART_URL, std::string(text).c_str(), CURLU_ALLOW_SPACE | CURLU_URLENCODE);
    if (code != CURLUE_OK) throw Error("\"{:.200}\" is not a URL: {}", text, curl_url_strerror(code));
  }

  CURLU* get() const { return url_.get(); }

  // Without its percent escapes. Empty if the URL has none.
  std::string part(CURLUPart which) const {
    char* text = nullptr;
    curl_url_get(get(), which, &text, CURLU_URLDECODE);
    const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
    return text == nullptr ? "" : text;
  }

 private:
  std::unique_ptr<CURLU, void (*)(CURLU*)> url_{curl_url(), curl_url_cleanup};
};

std::string MediaFetcher::fetch(std::string_view url) {
  constexpr std::string_view kSpace = " \t\r\n";
  url.remove_prefix(std::min(url.find_first_not_of(kSpace), url.size()));
  url = url.substr(0, url.find_last_not_of(kSpace) + 1);
  if (boost::istarts_with(url, "data:")) return read_data_url(url);

  const bool is_file = boost::istarts_with(url, "file:");
  if (!is_file && !boost::istarts_with(url, "http:") && !boost::istarts_with(url, "https:")) {
    throw Error("\"{:.40}\" is not a data:, file:, http: or https: URL; write data:image/png;base64,...",
                url);
  }
  std::string bytes = is_file ? read_file(Url(url)) : download(Url(url));
  bytes_left_ -= bytes.size();
  return bytes;
}

std::string MediaFetcher::read_file(const Url& url) const {
  if (options_.allowed_folder.empty()) {
    throw Error("file: URLs are not allowed; send a data URL, or serve with --allowed-local-media-path");
  }
  const std::string path = url.part(CURLUPART_PATH);
  const PinnedPath pinned(path);
  // One message for both, or a client could find out which files exist elsewhere.
  if (!pinned.is_file_inside(options_.allowed_folder)) {
    throw Error("\"{:.200}\" is not a file, or is outside the folder of --allowed-local-media-path", path);
  }
  const File file(pinned.link());
  if (static_cast<size_t>(file.size()) > bytes_left_) refuse_fetched_size();
  std::string bytes(file.size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

std::string MediaFetcher::download(Url url) const {
  for (int num_redirects = 0; num_redirects <= kMaxRedirects; ++num_redirects) {
    const std::string host = url.part(CURLUPART_HOST);
    if (std::ranges::none_of(options_.allowed_domains,
                             [&host](const std::string& domain) { return boost::iequals(domain, host); })) {
      throw Error(
          "the URL {} to \"{:.200}\", which is not allowed; send a data URL, or serve with "
          "--allowed-media-domains",
          num_redirects > 0 ? "redirects" : "points", host);
    }
    const auto time_left = deadline_ - std::chrono::steady_clock::now();
    Download got = get_once(url.get(), bytes_left_, std::chrono::ceil<std::chrono::milliseconds>(time_left));
    if (got.status == 200) return std::move(got.body);
    if (got.redirect.empty()) {
      throw Error("the image cannot be fetched: {} answers HTTP {}", host, got.status);
    }
    url = Url(got.redirect);
  }
  throw Error("the URL redirects more than {} times", kMaxRedirects);
}

}  // namespace moraine

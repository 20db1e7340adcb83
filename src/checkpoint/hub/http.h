#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/hub/settings.h"

namespace moraine::hub {

struct Response {
  long status = 0;
  std::string failure;  // why the exchange broke off, if it did
  // By lower-case name, over all redirects; the last of a name counts.
  std::map<std::string, std::string> headers;

  bool is_ok() const { return failure.empty() && status / 100 == 2; }
  bool may_pass() const { return !failure.empty() || status == 408 || status == 429 || status >= 500; }
  std::string header(const std::string& name) const;
  std::string reason() const;

  // How long the server asks to be left alone, by Retry-After or the hub's RateLimit.
  std::optional<std::chrono::seconds> asked_wait() const;
};

struct ByteRange {
  int64_t begin = 0;
  std::optional<int64_t> end;  // else the file's
};

// Takes the body piece by piece, each with its position in the whole file. It may throw.
using Sink = std::function<void(int64_t position, std::string_view bytes)>;

// Requests to the hub's endpoint, over one connection. They follow redirects; the token stays with the
// endpoint.
class HttpClient {
 public:
  explicit HttpClient(Settings settings);

  const Settings& settings() const { return settings_; }

  Response head(const std::string& path);

  // Asks for some bytes, though a server may send them all. Error pages are not passed on.
  Response get(const std::string& path, ByteRange range, const Sink& sink);

  // Repeats an attempt, at growing intervals or when the server says, while it fails for a reason that may
  // pass.
  Response retry(const std::function<Response()>& attempt) const;

 private:
  Response send(const std::string& path, ByteRange range, const Sink* sink);

  Settings settings_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

// Percent-encodes one segment of a path.
std::string escape(std::string_view segment);

}  // namespace moraine::hub

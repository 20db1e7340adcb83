#include "checkpoint/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <ctime>
#include <exception>
#include <thread>

#include "base/error.h"
#include "base/log.h"

namespace moraine::hub {
namespace {

constexpr int kMaxPatientAttempts = 10;

// -1 unless the text starts with a number.
int64_t leading_number(std::string_view text) {
  int64_t number = -1;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

// From a header such as: "api";r=0;t=55. That is 0 requests remaining, and 55 seconds until there are more.
int64_t seconds_to_reset(std::string rate_limit) {
  std::erase(rate_limit, ' ');
  const size_t spent = rate_limit.find(";r=0;");
  const size_t reset = rate_limit.find(";t=", spent);
  return reset == std::string::npos ? -1 : leading_number(rate_limit.substr(reset + 3));
}

void trust_certificates(CURL* curl, const Settings& settings) {
  if (settings.ca_file.empty() && settings.ca_folder.empty()) return;
  curl_easy_setopt(curl, CURLOPT_CAINFO, settings.ca_file.empty() ? nullptr : settings.ca_file.c_str());
  curl_easy_setopt(curl, CURLOPT_CAPATH, settings.ca_folder.empty() ? nullptr : settings.ca_folder.c_str());
}

struct Transfer {
  CURL* curl;
  const Sink* sink;
  int64_t asked_position;
  int64_t received_bytes = 0;
  std::exception_ptr thrown;  // must not unwind through libcurl
};

size_t on_body(char* bytes, size_t /*one*/, size_t count, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  long status = 0;
  curl_easy_getinfo(transfer.curl, CURLINFO_RESPONSE_CODE, &status);
  if (status / 100 != 2) return count;
  try {
    (*transfer.sink)((status == 206 ? transfer.asked_position : 0) + transfer.received_bytes, {bytes, count});
  } catch (...) {
    transfer.thrown = std::current_exception();
    return 0;
  }
  transfer.received_bytes += static_cast<int64_t>(count);
  return count;
}

std::map<std::string, std::string> read_headers(CURL* curl) {
  long num_redirects = 0;
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_COUNT, &num_redirects);
  std::map<std::string, std::string> headers;
  for (int request = 0; request <= num_redirects; ++request) {
    curl_header* header = nullptr;
    while ((header = curl_easy_nextheader(curl, CURLH_HEADER, request, header)) != nullptr) {
      std::string name = header->name;
      std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
      headers[name] = header->value;
    }
  }
  return headers;
}

}  // namespace

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::string Response::reason() const {
  if (!failure.empty()) return failure;
  const std::string message = header("x-error-message");
  return fmt::format("HTTP {}{}{:.200}", status, message.empty() ? "" : ": ", message);
}

std::optional<std::chrono::seconds> Response::asked_wait() const {
  const std::string after = header("retry-after");
  int64_t seconds = leading_number(after);
  if (const std::time_t date = seconds < 0 ? curl_getdate(after.c_str(), nullptr) : -1; date >= 0) {
    // By the server's clock, where it shows one.
    const std::time_t now = curl_getdate(header("date").c_str(), nullptr);
    seconds = std::max<int64_t>(date - (now >= 0 ? now : std::time(nullptr)), 0);
  }
  if (status == 429) seconds = std::max(seconds, seconds_to_reset(header("ratelimit")));
  return seconds < 0 ? std::nullopt : std::optional(std::chrono::seconds(seconds));
}

HttpClient::HttpClient(Settings settings)
    : settings_(std::move(settings)), curl_(curl_easy_init(), curl_easy_cleanup) {
  if (!curl_) throw Error("libcurl cannot start");
}

Response HttpClient::head(const std::string& path) { return send(path, {}, nullptr); }

Response HttpClient::get(const std::string& path, ByteRange range, const Sink& sink) {
  return send(path, range, &sink);
}

Response HttpClient::send(const std::string& path, ByteRange range, const Sink* sink) {
  CURL* curl = curl_.get();
  Transfer transfer{curl, sink, range.begin};
  std::array<char, CURL_ERROR_SIZE> details{};
  const long stall_seconds = (sink == nullptr ? settings_.etag_timeout : settings_.stall_timeout).count();

  curl_easy_reset(curl);
  curl_easy_setopt(curl, CURLOPT_URL, (settings_.endpoint + path).c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "moraine");
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, stall_seconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, stall_seconds);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L * 1024);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, details.data());
  curl_easy_setopt(curl, CURLOPT_NOBODY, sink == nullptr ? 1L : 0L);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  if (range.begin > 0 || range.end) {
    const std::string last = range.end ? std::to_string(*range.end - 1) : "";
    curl_easy_setopt(curl, CURLOPT_RANGE, fmt::format("{}-{}", range.begin, last).c_str());
  }
  trust_certificates(curl, settings_);
  if (!settings_.token.empty()) {
    // libcurl withholds credentials from any other host, port or protocol that a redirect names.
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, settings_.token.c_str());
  }

  const CURLcode code = curl_easy_perform(curl);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, nullptr);
  if (transfer.thrown) std::rethrow_exception(transfer.thrown);
  Response response{.headers = read_headers(curl)};
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response.status);
  if (code != CURLE_OK) response.failure = details[0] != '\0' ? details.data() : curl_easy_strerror(code);
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
    response.failure += "; SSL_CERT_FILE or SSL_CERT_DIR names the authorities to trust";
  }
  return response;
}

Response HttpClient::retry(const std::function<Response()>& attempt) const {
  using std::chrono::seconds;
  std::chrono::milliseconds patience = settings_.max_wait;
  for (int number = 1;; ++number) {
    Response response = attempt();
    if (!response.may_pass()) return response;
    const std::optional<seconds> asked = response.asked_wait();
    if (number >= (asked || response.status == 429 ? kMaxPatientAttempts : settings_.max_attempts)) {
      return response;
    }
    if (asked > std::chrono::floor<seconds>(patience)) return response;

    // Added to what is asked as well, since that is rounded to seconds.
    const auto delay =
        asked.value_or(seconds(0)) + settings_.first_retry_delay * (1 << std::min(number - 1, 4));
    if (asked) {
      log_warning("{} is busy ({}); waiting {} s, as it asks", settings_.endpoint, response.reason(),
                  asked->count());
    } else if (response.status != 0) {  // a host that is plainly absent needs only the one message at the end
      log_warning("{}: {}; trying again", settings_.endpoint, response.reason());
    }
    std::this_thread::sleep_for(delay);
    patience -= delay;
  }
}

std::string escape(std::string_view segment) {
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(nullptr, std::string(segment).c_str(), 0), curl_free);
  return escaped.get();
}

}  // namespace moraine::hub

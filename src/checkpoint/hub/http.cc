#include "checkpoint/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <exception>
#include <thread>

#include "base/error.h"
#include "base/log.h"

namespace moraine::hub {
namespace {

constexpr int kMaxAttempts = 4;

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

HttpClient::HttpClient(Settings settings)
    : settings_(std::move(settings)), curl_(curl_easy_init(), curl_easy_cleanup) {
  if (!curl_) throw Error("libcurl cannot start");
}

Response HttpClient::head(const std::string& path) { return send(path, 0, nullptr); }

Response HttpClient::get(const std::string& path, int64_t position, const Sink& sink) {
  return send(path, position, &sink);
}

Response HttpClient::send(const std::string& path, int64_t position, const Sink* sink) {
  CURL* curl = curl_.get();
  Transfer transfer{curl, sink, position};
  std::array<char, CURL_ERROR_SIZE> details{};
  const long stall_seconds = settings_.stall_timeout.count();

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
  if (position > 0) curl_easy_setopt(curl, CURLOPT_RANGE, fmt::format("{}-", position).c_str());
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
  return response;
}

Response HttpClient::retry(const std::function<Response()>& attempt) const {
  auto delay = settings_.first_retry_delay;
  for (int number = 1;; ++number, delay *= 2) {
    Response response = attempt();
    if (!response.may_pass() || number == kMaxAttempts) return response;
    // A host that is plainly absent fails within seconds, and one message at the end says it all.
    if (response.status != 0) log_warning("{}: {}; trying again", settings_.endpoint, response.reason());
    std::this_thread::sleep_for(delay);
  }
}

std::string escape(std::string_view segment) {
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(nullptr, std::string(segment).c_str(), 0), curl_free);
  return escaped.get();
}

}  // namespace moraine::hub

#include "checkpoint/hub/repository.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/error.h"
#include "base/numbers.h"
#include "checkpoint/config.h"

namespace moraine::hub {
namespace {

constexpr int64_t kMaxListingBytes = 64 << 20;

// W/"abc" gives abc. Empty unless it can be a file's name.
std::string parse_etag(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-'; };
  return etag.size() <= 128 && std::ranges::all_of(etag, is_plain) ? etag : "";
}

int64_t parse_size(std::string_view text) {
  int64_t size = -1;
  std::from_chars(text.data(), text.data() + text.size(), size);
  return size;
}

}  // namespace

bool is_commit(std::string_view revision) {
  return revision.size() == 40 && revision.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

Listing Repository::list(const std::string& revision) {
  const std::string path = fmt::format("/api/models/{}/revision/{}", id_, escape(revision));
  const std::string url = http_.settings().endpoint + path;
  std::string body;
  const Response response = http_.retry([&] {
    body.clear();
    return http_.get(path, {}, [&](int64_t position, std::string_view bytes) {
      if (position > kMaxListingBytes) throw Error("{} is too long for a list of files", url);
      body += bytes;
    });
  });
  if (!response.is_ok()) refuse(response, "revision " + revision);

  const Config info = Config::parse(body, url);
  Listing listing{info.get<std::string>("sha")};
  if (!is_commit(listing.commit)) info.reject("sha", "is not a commit");
  for (const Config& sibling : info.get<std::vector<Config>>("siblings")) {
    const std::string& name = listing.names.emplace_back(sibling.get<std::string>("rfilename"));
    if (!stays_inside(name)) sibling.reject("rfilename", fmt::format("names {}, outside the folder", name));
  }
  return listing;
}

RemoteFile Repository::describe(const std::string& commit, const std::string& name) {
  RemoteFile file{name, fmt::format("/{}/resolve/{}", id_, commit)};
  for (const auto& segment : std::filesystem::path(name)) file.url_path += "/" + escape(segment.string());
  const Response response = http_.retry([&] { return http_.head(file.url_path); });

  // The hub describes a large file as it redirects to the store, whose own answer then does not matter.
  const bool is_linked = response.headers.contains("x-linked-size");
  if (!response.is_ok() && !is_linked) refuse(response, "file " + name);
  file.etag =
      parse_etag(response.header(response.headers.contains("x-linked-etag") ? "x-linked-etag" : "etag"));
  file.size = parse_size(response.header(is_linked ? "x-linked-size" : "content-length"));
  if (file.etag.empty() || file.size < 0) {
    throw Error("{} gives no valid ETag and size for {}; check that HF_ENDPOINT is a Hugging Face hub",
                http_.settings().endpoint, name);
  }
  return file;
}

void Repository::download(const RemoteFile& file, int64_t position, const Sink& sink) {
  // A server that ignores ranges starts again from the beginning.
  const Sink pass_new_bytes = [&](int64_t at, std::string_view bytes) {
    const int64_t end = at + std::ssize(bytes);
    if (end > file.size) throw Error("the hub sends more than the {} bytes of {}", file.size, file.name);
    if (end <= position) return;
    sink(position, bytes.substr(position - at));
    position = end;
  };
  while (position < file.size) {
    const int64_t before = position;
    ByteRange range{position};
    if (const int64_t most = http_.settings().max_range_bytes; file.size > most) {
      range.end = position + std::min(most, file.size - position);
    }
    const Response response = http_.retry([&] {
      Response attempt = http_.get(file.url_path, range, pass_new_bytes);
      if (position > before) return Response{.status = 200};  // headway earns a fresh set of attempts
      if (attempt.is_ok()) attempt.failure = "the reply ends early";
      return attempt;
    });
    if (range.end && (response.status == 400 || response.status == 413)) {
      throw Error(
          "{} will not send {} ({}) over plain HTTP, even in parts ({}); fetch it over Xet with `hf download "
          "{}`, "
          "and run again",
          http_.settings().endpoint, file.name, format_bytes(file.size), response.reason(), id_);
    }
    if (!response.is_ok()) refuse(response, "file " + file.name);
  }
}

void Repository::refuse(const Response& response, std::string_view wanted) const {
  const Settings& settings = http_.settings();
  const std::string code = response.header("x-error-code");
  const std::string_view token_advice =
      settings.token.empty() ? "set HF_TOKEN to a token that may read it"
                             : "check that HF_TOKEN (or the saved token) is valid and may read it";
  if (code == "GatedRepo") {
    throw Error("{0} is gated: accept its terms at {1}/{0}, and {2}", id_, settings.endpoint, token_advice);
  }
  if (code == "RevisionNotFound" || code == "EntryNotFound") {
    throw Error("{0} has no {1}; see {2}/{0} for what it has", id_, wanted, settings.endpoint);
  }
  if (response.status == 429 || response.status >= 500) {
    const std::optional<std::chrono::seconds> wait = response.asked_wait();
    throw Error(
        "{} {} ({}), and has not sent the {} of {}; run again {}: downloads resume{}", settings.endpoint,
        response.status == 429 ? "is limiting the rate of requests" : "is out of service", response.reason(),
        wanted, id_, wait ? fmt::format("in {} s, as it asks", wait->count()) : "later",
        response.status == 429 && settings.token.empty() ? ". With HF_TOKEN set, the limit is higher" : "");
  }
  if (!response.may_pass() && response.status >= 401 && response.status <= 404) {
    throw Error(
        "{} is not a folder, nor a model that {} lets you read ({}); check the spelling, or if it is "
        "private or gated, {}",
        id_, settings.endpoint, response.reason(), token_advice);
  }
  throw Error(
      "{} is not a folder, and fetching its {} from {} failed ({}); check the name, the network and "
      "HF_ENDPOINT, then run again: downloads resume",
      id_, wanted, settings.endpoint, response.reason());
}

}  // namespace moraine::hub

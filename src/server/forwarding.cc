#include "server/forwarding.h"

#include <fmt/core.h>

#include <charconv>

namespace moraine {

std::string forwarded_head(const HttpRequest& request, const Provenance& provenance,
                           const std::optional<std::string>& tenant, size_t num_body_bytes) {
  return fmt::format(
      "{} {} HTTP/1.1\r\nconnection: close\r\ncontent-length: {}\r\nid: {}\r\nclient: {}\r\nbegan-at: "
      "{}\r\n{}\r\n",
      request.method, request.target, num_body_bytes, provenance.id, provenance.client,
      provenance.began_at.time_since_epoch().count(), tenant ? fmt::format("tenant: {}\r\n", *tenant) : "");
}

std::optional<std::string> forwarded_tenant(const HttpRequest& request) {
  if (!request.headers.contains("tenant")) return std::nullopt;
  return std::string(request.header("tenant"));
}

// The steady clock is the machine's.
Provenance forwarded_provenance(const HttpRequest& request) {
  const std::string_view began_at = request.header("began-at");
  Timeline::Time::rep ticks = 0;
  std::from_chars(began_at.data(), began_at.data() + began_at.size(), ticks);
  return {.id = std::string(request.header("id")),
          .client = std::string(request.header("client")),
          .began_at = Timeline::Time(Timeline::Time::duration(ticks))};
}

}  // namespace moraine

#include "text/grammar/string_formats.h"

#include <fmt/core.h>

#include <map>

namespace moraine::grammar {
namespace {

std::string uuid_pattern(std::string_view version) {
  return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-[89ab]{0}{{3}}-{0}{{12}}", "[0-9a-f]", version);
}

// Eight groups, or fewer around one "::".
std::string ipv6_pattern() {
  const auto groups = [](int min, int max) {
    return fmt::format("{0}(:{0}){{{1},{2}}}", "[0-9a-f]{1,4}", min - 1, max - 1);
  };
  std::string pattern = fmt::format("{}|::({})?|{}::", groups(8, 8), groups(1, 7), groups(1, 7));
  for (int before = 1; before < 7; ++before) {
    pattern += fmt::format("|{}::{}", groups(before, before), groups(1, 7 - before));
  }
  return pattern;
}

std::map<std::string, std::string, std::less<>> format_patterns() {
  const std::string leap_year = R"([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)";
  const std::string day =
      R"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)";
  const std::string date = R"(([1-9]\d{3}-()" + day + ")|(" + leap_year + ")-02-29)";
  const std::string minute = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = minute + R"(:[0-5]\d(\.\d{1,6})?(Z|[+-])" + minute + ")";
  const std::string hours = R"(T(\d{1,4}H(\d{1,4}M(\d{1,4}S)?)?|\d{1,4}M(\d{1,4}S)?|\d{1,4}S))";
  const std::string days = R"((\d{1,4}Y(\d{1,4}M(\d{1,4}D)?)?|\d{1,4}M(\d{1,4}D)?|\d{1,4}D))";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string label = "[a-z0-9](-?[a-z0-9]){0,23}";
  const std::string domain = "(" + label + R"(\.){1,3}[a-z]{2,12})";
  const std::string path = R"(([\w.~!$&'()*+,;=:@/?-]|%[0-9A-F]{2})*)";
  const std::string uri =
      "https?://(localhost|" + domain + R"()(:[1-9]\d{0,3})?([/?])" + path + ")?(#" + path + ")?";
  std::map<std::string, std::string, std::less<>> patterns = {
      {"date", date},
      {"time", time},
      {"date-time", date + "T" + time},
      {"duration", "P(" + days + "(" + hours + ")?|" + hours + R"(|\d{1,4}W))"},
      {"email", R"(\w([.+-]?\w){0,31}@)" + domain},
      {"hostname", label + "|" + domain},
      {"ipv4", octet + R"((\.)" + octet + "){3}"},
      {"ipv6", ipv6_pattern()},
      {"uri", uri},
      {"uri-reference", uri + R"(|/(\w)" + path + ")?"},
      {"uuid", uuid_pattern("[1-8]")},
  };
  for (const std::string version : {"1", "3", "4", "5", "6", "7", "8"}) {
    patterns["uuid" + version] = uuid_pattern(version);  // Pydantic's
  }
  return patterns;
}

}  // namespace

std::optional<std::string> pattern_of_format(std::string_view format) {
  static const auto patterns = format_patterns();
  const auto found = patterns.find(format);
  return found == patterns.end() ? std::nullopt : std::optional("^(" + found->second + ")$");
}

}  // namespace moraine::grammar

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

using StringFormats = std::map<std::string, StringFormat, std::less<>>;

// The names that the standard does not have are Pydantic's and schemars'.
void add_time_formats(StringFormats& formats) {
  const std::string leap_year = R"([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)";
  const std::string day =
      R"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)";
  const std::string date = R"(([1-9]\d{3}-()" + day + ")|(" + leap_year + ")-02-29)";
  const std::string minute = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string local_time = minute + R"(:[0-5]\d(\.\d{1,6})?)";
  const std::string time = local_time + "(Z|[+-]" + minute + ")";
  const std::string hours = R"(T(\d{1,4}H(\d{1,4}M(\d{1,4}S)?)?|\d{1,4}M(\d{1,4}S)?|\d{1,4}S))";
  const std::string days = R"((\d{1,4}Y(\d{1,4}M(\d{1,4}D)?)?|\d{1,4}M(\d{1,4}D)?|\d{1,4}D))";
  formats["date"] = {date, R"(^\d{4}-\d\d-\d\d$)"};
  formats["time"] = {time, R"(^\d\d:\d\d:)"};
  formats["date-time"] = {date + "T" + time, R"(^\d{4}-\d\d-\d\d[Tt\s])"};
  formats["duration"] = {"P(" + days + "(" + hours + ")?|" + hours + R"(|\d{1,4}W))", "^[+-]?P"};
  formats["partial-time"] = {local_time};
  formats["partial-date-time"] = {date + "T" + local_time};
}

void add_network_formats(StringFormats& formats) {
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string ipv4 = octet + R"((\.)" + octet + "){3}";
  const std::string ipv6 = "(" + ipv6_pattern() + ")";
  const std::string ipv4_interface = ipv4 + R"(/([12]?\d|3[0-2]))";
  const std::string ipv6_interface = ipv6 + R"(/([1-9]?\d|1[01]\d|12[0-8]))";
  formats["ipv4"] = {ipv4, R"(^\d+(\.\d+){3}$)"};
  formats["ipv6"] = {ipv6, R"(^[\dA-Fa-f]*:[\dA-Fa-f]*:)"};
  formats["ip"] = formats["ipvanyaddress"] = {ipv4 + "|" + ipv6};
  const std::string ipv4_network = fmt::format(
      R"({0}\.(0\.0\.0/([89]|1[0-5])|{0}\.(0\.0/(1[6-9]|2[0-3])|{0}\.(0/(2[4-9]|3[01])|{0}/32))))", octet);
  const std::string ipv6_network =
      "([0-9a-f]{1,4}:){1,2}:/32|([0-9a-f]{1,4}:){1,3}:/48|([0-9a-f]{1,4}:){1,4}:/64";
  formats["ipv4network"] = {ipv4_network};
  formats["ipv6network"] = {ipv6_network};
  formats["ipvanynetwork"] = {ipv4_network + "|" + ipv6_network};
  formats["ipv4interface"] = {ipv4_interface};
  formats["ipv6interface"] = {ipv6_interface};
  formats["ipvanyinterface"] = {ipv4_interface + "|" + ipv6_interface};

  const std::string label = "[a-z0-9](-?[a-z0-9]){0,23}";
  const std::string domain = "(" + label + R"(\.){1,3}[a-z]{2,12})";
  const std::string email = R"(\w([.+-]?\w){0,31}@)" + domain;
  formats["email"] = formats["idn-email"] = {email, "@"};
  formats["name-email"] = {R"([A-Za-z]+( [A-Za-z]+)* <)" + email + ">"};
  formats["hostname"] = formats["idn-hostname"] = {label + "|" + domain, "^[^ /:@]*$"};

  const std::string path = R"(([\w.~!$&'()*+,;=:@/?-]|%[0-9A-F]{2})*)";
  const std::string fragment = "(#" + path + ")?";
  const std::string uri =
      "https?://(localhost|" + domain + R"()(:[1-9]\d{0,3})?([/?])" + path + ")?" + fragment;
  const std::string relative = R"((/([\w.])" + path + R"()?|[\w.~-]+([/?])" + path + ")?)?" + fragment;
  formats["uri"] = formats["iri"] = {uri, R"(^[A-Za-z][A-Za-z\d+.-]*:)"};
  formats["uri-reference"] = formats["iri-reference"] = {uri + "|" + relative};
  formats["uri-template"] = {R"(([\w.~!#$&()*+,;=:@/?-]|%[0-9A-F]{2}|\{[+#./;?&]?\w+(,\w+)*\})*)"};
}

// Without nested groups, and with just the ranges that are sure to rise.
std::string regex_pattern() {
  const std::string escape = R"(\\[dDsSwW^$\\.*+?()[\]{}|/])";
  const std::string plain = R"([\w !"#%&',/:;<=>@`~-])";
  const std::string members = R"((a-[fz]|A-[FZ]|[01]-9|[\w .,:;@/+*]|)" + escape + ")+";
  const std::string atom = "(" + plain + R"(|\.|)" + escape + R"(|\[\^?)" + members + R"(-?\]))";
  const std::string count = R"(([*+?]|\{\d{1,3},?\})?)";
  const std::string group = R"(\((\?:)?()" + atom + count + R"(|\|)*\))";
  return "((" + atom + "|" + group + ")" + count + "|[$^|])*";
}

StringFormats string_formats() {
  StringFormats formats;
  add_time_formats(formats);
  add_network_formats(formats);
  formats["uuid"] = {uuid_pattern("[1-8]"), "^[^]{8}-[^]{4}-"};
  for (const std::string version : {"1", "3", "4", "5", "6", "7", "8"}) {
    formats["uuid" + version] = {uuid_pattern(version)};
  }
  const std::string pointer = "(/([^~/]|~[01])*)*";
  formats["json-pointer"] = {pointer, "^(/|$)"};
  formats["relative-json-pointer"] = {"(0|[1-9]{1,3})(#|" + pointer + ")", R"(^\d)"};
  formats["fraction"] = {R"(-?(0|[1-9]\d*)(/[1-9]\d*|\.\d+)?)"};
  formats["regex"] = {regex_pattern()};
  for (const auto& [name, digit] : {std::pair("base64", "[A-Za-z0-9+/]"), {"base64url", R"([\w-])"}}) {
    formats[name] = {fmt::format("({0}{{4}})*({0}{{2}}==|{0}{{3}}=)?", digit)};
  }
  for (auto& [name, format] : formats) format.usual = "^(" + format.usual + ")$";
  return formats;
}

}  // namespace

const StringFormat* string_format_named(std::string_view name) {
  static const StringFormats formats = string_formats();
  const auto found = formats.find(name);
  return found == formats.end() ? nullptr : &found->second;
}

}  // namespace moraine::grammar

#include "transfer/allowed_hosts.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstdint>
#include <memory>
#include <optional>

#include "base/error.h"

namespace moraine::transfer {
namespace {

// An address is a network of one.
struct Network {
  int family = AF_INET;
  std::array<uint8_t, 16> bytes{};
  int num_bits = 32;

  bool contains(const Network& address) const {
    for (int bit = 0; bit < num_bits; ++bit) {
      if (((bytes[bit / 8] ^ address.bytes[bit / 8]) & (0x80 >> bit % 8)) != 0) return false;
    }
    return family == address.family;
  }
};

std::optional<Network> parse_address(const std::string& text) {
  for (Network address : {Network{AF_INET, {}, 32}, {AF_INET6, {}, 128}}) {
    if (inet_pton(address.family, text.c_str(), address.bytes.data()) == 1) return address;
  }
  return std::nullopt;
}

std::optional<Network> parse_network(const std::string& text) {
  const size_t slash = text.find('/');
  std::optional<Network> network = parse_address(text.substr(0, slash));
  if (!network || slash == std::string::npos) return network;
  const int most = network->num_bits;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data() + slash + 1, end, network->num_bits);
  const bool is_valid =
      error == std::errc() && stop == end && network->num_bits >= 0 && network->num_bits <= most;
  return is_valid ? network : std::nullopt;
}

bool is_of_this_machine(const Network& address) {
  if (parse_network("127.0.0.0/8")->contains(address)) return true;
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw Error("cannot list this machine's addresses: {}", errno_text());
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  const socklen_t size = address.family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  for (const ifaddrs* own = first; own != nullptr; own = own->ifa_next) {
    if (own->ifa_addr == nullptr || own->ifa_addr->sa_family != address.family) continue;
    std::array<char, NI_MAXHOST> text{};
    getnameinfo(own->ifa_addr, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
    if (const auto parsed = parse_address(text.data()); parsed && parsed->contains(address)) return true;
  }
  return false;
}

}  // namespace

void check_allowed_host(const std::string& entry) {
  const auto is_of_a_name = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_';
  };
  if (parse_network(entry) || (!entry.empty() && std::ranges::all_of(entry, is_of_a_name))) return;
  throw Error(R"("{:.200}" is no name, address or network; write it as in "10.0.0.0/24", without a port)",
              entry);
}

bool is_allowed(const std::string& host, std::span<const std::string> entries) {
  const std::optional<Network> address = parse_address(host);
  if (host.find('\0') != std::string::npos || host.find('/') != std::string::npos) return false;
  if (!address) return host == "localhost" || std::ranges::count(entries, host) > 0;
  return is_of_this_machine(*address) || std::ranges::any_of(entries, [&](const std::string& entry) {
           const std::optional<Network> network = parse_network(entry);
           return network && network->contains(*address);
         });
}

}  // namespace moraine::transfer

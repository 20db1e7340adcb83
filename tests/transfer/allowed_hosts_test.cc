#include "transfer/allowed_hosts.h"

#include <gmock/gmock.h>

#include "support/errors.h"

namespace moraine::testing {
namespace {

using namespace std::string_literals;
using transfer::is_allowed;

// These only judge texts: nothing is resolved or connected to.
TEST(AllowedHosts, AreThisMachineByDefault) {
  for (const char* host : {"127.0.0.1", "127.9.8.7", "localhost"}) EXPECT_TRUE(is_allowed(host, {})) << host;
  for (const std::string& host : {"203.0.113.7"s, "0.0.0.0"s, "::ffff:203.0.113.7"s, "127.0.0.1.example"s,
                                  "127.1"s, "localhost.example"s, ""s, "127.0.0.1\0x"s, "2001:db8::1"s}) {
    EXPECT_FALSE(is_allowed(host, {})) << host;
  }
}

TEST(AllowedHosts, MayBeNamesAddressesAndNetworks) {
  const std::vector<std::string> entries = {"prefill-1", "203.0.113.7", "198.51.100.64/26", "2001:db8::/32"};
  for (const std::string& entry : entries) transfer::check_allowed_host(entry);
  for (const char* host : {"prefill-1", "203.0.113.7", "198.51.100.64", "198.51.100.127", "2001:db8:1::5"}) {
    EXPECT_TRUE(is_allowed(host, entries)) << host;
  }
  for (const char* host : {"prefill-10", "203.0.113.8", "198.51.100.63", "198.51.100.128",
                           "2001:db9::", "32.1.13.184", "198.51.100.64/26"}) {
    EXPECT_FALSE(is_allowed(host, entries)) << host;
  }
  for (const char* entry : {"", "*", "10.0.0.0/33", "10.0.0.0/", "a:80", "http://a"}) {
    EXPECT_THAT([&] { transfer::check_allowed_host(entry); }, fails_with("no name, address or network"))
        << entry;
  }
}

}  // namespace
}  // namespace moraine::testing

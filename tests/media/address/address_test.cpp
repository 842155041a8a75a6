#include "media/address.h"

#include <arpa/inet.h>
#include <gtest/gtest.h>

#include <array>
#include <vector>

// These addresses are only classified. Nothing is sent to any of them.
namespace tenon {
namespace {

std::string_view kind_of(const std::string& text) {
  std::array<uint8_t, 16> bytes{};
  const bool is_ipv6 = text.find(':') != std::string::npos;
  EXPECT_EQ(inet_pton(is_ipv6 ? AF_INET6 : AF_INET, text.c_str(), bytes.data()), 1) << text;
  return non_public_kind(std::span(bytes).first(is_ipv6 ? 16 : 4)).value_or("public");
}

TEST(Address, EachBlockEndsWhereItShould) {
  const std::vector<std::pair<std::string_view, std::vector<std::string>>> kinds{
      {"unspecified", {"0.0.0.0", "0.255.255.255", "::"}},
      {"loopback", {"127.0.0.1", "127.255.255.255", "::1"}},
      {"private",
       {"10.0.0.0", "10.255.255.255", "172.16.0.0", "172.31.255.255", "192.168.0.0", "192.168.255.255",
        "100.64.0.0", "100.127.255.255", "fc00::", "fdff::1"}},
      {"link-local", {"169.254.0.0", "169.254.255.255", "fe80::1", "febf::1"}},
      {"multicast", {"224.0.0.1", "239.255.255.255", "ff02::1"}},
      {"reserved",
       {"192.0.0.8", "198.19.0.1", "240.0.0.0", "255.255.255.255", "::10.0.0.1", "::ffff:0:10.0.0.1",
        "64:ff9b:1::1", "2001::1", "2001:db8::1", "fec0::1", "4000::1"}},
      {"public",
       {"1.0.0.0", "9.255.255.255", "11.0.0.0", "100.63.255.255", "100.128.0.0", "126.255.255.255",
        "128.0.0.0", "169.253.255.255", "169.255.0.0", "172.15.255.255", "172.32.0.0", "192.167.255.255",
        "192.169.0.0", "223.255.255.255", "2001:200::1", "2a00::1"}},
  };
  for (const auto& [kind, addresses] : kinds) {
    for (const std::string& address : addresses) {
      EXPECT_EQ(kind_of(address), kind) << address;
      if (address.find(':') != std::string::npos) continue;
      EXPECT_EQ(kind_of("::ffff:" + address), kind) << address;
      EXPECT_EQ(kind_of("64:ff9b::" + address), kind) << address;
    }
  }
}

TEST(Address, SixToFourIsJudgedByTheAddressInside) {
  EXPECT_EQ(kind_of("2002:7f00:1::1"), "loopback");
  EXPECT_EQ(kind_of("2002:c0a8:101::1"), "private");
  EXPECT_EQ(kind_of("2002:100:1::1"), "public");
}

TEST(Address, AnotherFamilyIsNotPublic) { EXPECT_TRUE(non_public_kind({})); }

TEST(Address, AListedHostMatchesOnlyItself) {
  const std::vector<std::string> hosts{"Images.example", "::1"};
  for (const char* host : {"images.example", "IMAGES.EXAMPLE.", "[::1]"})
    EXPECT_TRUE(is_listed_host(host, hosts)) << host;
  for (const char* host : {"", "example", "a.images.example", "images.example.test", "myimages.example"})
    EXPECT_FALSE(is_listed_host(host, hosts)) << host;
}

}  // namespace
}  // namespace tenon

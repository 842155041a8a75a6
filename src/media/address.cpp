#include "media/address.h"

#include <algorithm>
#include <array>
#include <cctype>

namespace tenon {
namespace {

struct Block {
  std::array<uint8_t, 16> first;
  int bits;
  std::string_view kind;

  bool holds(std::span<const uint8_t> address) const {
    for (int bit = 0; bit < bits; ++bit) {
      if (((address[bit / 8] ^ first[bit / 8]) & (0x80 >> (bit % 8))) != 0) return false;
    }
    return true;
  }
};

constexpr auto kIpv4Blocks = std::to_array<Block>({
    {{0}, 8, "unspecified"},
    {{10}, 8, "private"},
    {{100, 64}, 10, "private"},  // carrier-grade NAT
    {{127}, 8, "loopback"},
    {{168, 63, 129, 16}, 32, "private"},  // how a machine in Azure reaches its host
    {{169, 254}, 16, "link-local"},
    {{172, 16}, 12, "private"},
    {{192, 0, 0}, 24, "reserved"},
    {{192, 0, 2}, 24, "reserved"},
    {{192, 88, 99}, 24, "reserved"},
    {{192, 168}, 16, "private"},
    {{198, 18}, 15, "reserved"},
    {{198, 51, 100}, 24, "reserved"},
    {{203, 0, 113}, 24, "reserved"},
    {{224}, 4, "multicast"},
    {{240}, 4, "reserved"},
});

constexpr auto kIpv6Blocks = std::to_array<Block>({
    {{}, 128, "unspecified"},
    {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}, 128, "loopback"},
    {{0x20, 0x01}, 23, "reserved"},  // Teredo among others
    {{0x20, 0x01, 0x0d, 0xb8}, 32, "reserved"},
    {{0x3f, 0xff}, 20, "reserved"},
    {{0xfc}, 7, "private"},
    {{0xfe, 0x80}, 10, "link-local"},
    {{0xff}, 8, "multicast"},
});

// An IPv4 address follows each of these prefixes.
constexpr auto kCarriers = std::to_array<Block>({
    {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}, 96, "IPv4-mapped"},
    {{0, 0x64, 0xff, 0x9b}, 96, "NAT64"},
    {{0x20, 0x02}, 16, "6to4"},
});

constexpr Block kGlobalUnicast{{0x20}, 3, "global"};

const Block* find_block(std::span<const Block> blocks, std::span<const uint8_t> address) {
  const auto found = std::ranges::find_if(blocks, [&](const Block& block) { return block.holds(address); });
  return found == blocks.end() ? nullptr : &*found;
}

std::string plain_host(std::string_view host) {
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (host.ends_with('.')) host.remove_suffix(1);
  std::string plain(host);
  for (char& letter : plain) letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  return plain;
}

}  // namespace

std::optional<std::string_view> non_public_kind(std::span<const uint8_t> address) {
  if (address.size() == 4) {
    if (const Block* block = find_block(kIpv4Blocks, address)) return block->kind;
    return std::nullopt;
  }
  if (address.size() != 16) return "reserved";
  if (const Block* carrier = find_block(kCarriers, address))
    return non_public_kind(address.subspan(carrier->bits / 8, 4));
  if (const Block* block = find_block(kIpv6Blocks, address)) return block->kind;
  if (kGlobalUnicast.holds(address)) return std::nullopt;
  return "reserved";
}

bool is_listed_host(std::string_view host, std::span<const std::string> hosts) {
  return std::ranges::count(hosts, plain_host(host), plain_host) > 0;
}

}  // namespace tenon

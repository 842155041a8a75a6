#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

// Where a request may make the server connect. Nothing here touches the network.
namespace tenon {

// What kind of address this is, such as "loopback", unless it is one of the public internet. It has 4 or 16
// bytes, in network order. An IPv6 address that carries an IPv4 one is judged by that.
std::optional<std::string_view> non_public_kind(std::span<const uint8_t> address);

// Whether `host` is one of `hosts`. Case, a final dot and an IPv6 address's brackets make no difference.
bool is_listed_host(std::string_view host, std::span<const std::string> hosts);

}  // namespace tenon

#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/token.h"

namespace tenon {

// Names a block's tokens and everything before them. It is SHA-256, so that nobody can craft a prompt that is
// answered from another's cache.
using BlockHash = std::array<uint8_t, 32>;

// What comes before a sequence's first block.
BlockHash root_hash(std::string_view cache_salt);

BlockHash chain_hash(const BlockHash& previous, std::span<const TokenId> tokens);

}  // namespace tenon

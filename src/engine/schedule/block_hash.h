#pragma once

#include <span>
#include <string_view>

#include "base/digest.h"
#include "base/token.h"

namespace tenon {

// Names a block's tokens and media, and everything before them.
using BlockHash = Digest;

// What comes before a sequence's first block.
inline BlockHash root_hash(std::string_view cache_salt) { return digest_of({cache_salt}); }

// `media` names the pieces on which the block depends, beyond those on which the one before it did.
inline BlockHash chain_hash(const BlockHash& previous, std::span<const TokenId> tokens,
                            std::string_view media) {
  return digest_of(
      {bytes_of(previous), {reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes()}, media});
}

}  // namespace tenon

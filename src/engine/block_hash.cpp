#include "engine/block_hash.h"

#include <openssl/sha.h>

#include <string>

#include "base/error.h"

namespace tenon {
namespace {

BlockHash sha256(const std::string& message) {
  BlockHash hash{};
  TENON_ASSERT(SHA256(reinterpret_cast<const unsigned char*>(message.data()), message.size(), hash.data()));
  return hash;
}

}  // namespace

// The first byte keeps a salt from ever spelling a block.
BlockHash root_hash(std::string_view cache_salt) { return sha256("S" + std::string(cache_salt)); }

BlockHash chain_hash(const BlockHash& previous, std::span<const TokenId> tokens) {
  std::string message = "B";
  message.append(reinterpret_cast<const char*>(previous.data()), previous.size());
  message.append(reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes());
  return sha256(message);
}

}  // namespace tenon

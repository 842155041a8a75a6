#include "base/digest.h"

#include <openssl/evp.h>

#include <memory>

#include "base/error.h"

namespace tenon {

Digest digest_of(std::initializer_list<std::string_view> parts) {
  // Looking the algorithm up takes longer than hashing a block of tokens.
  static const EVP_MD* const kSha256 = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  TENON_ASSERT(context && EVP_DigestInit_ex(context.get(), kSha256, nullptr));
  for (const std::string_view part : parts) {
    const uint64_t size = part.size();
    TENON_ASSERT(EVP_DigestUpdate(context.get(), &size, sizeof size));
    TENON_ASSERT(EVP_DigestUpdate(context.get(), part.data(), part.size()));
  }
  Digest digest{};
  TENON_ASSERT(EVP_DigestFinal_ex(context.get(), digest.data(), nullptr));
  return digest;
}

}  // namespace tenon

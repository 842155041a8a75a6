#include "server/api_keys.h"

#include <openssl/crypto.h>
#include <strings.h>

#include "base/error.h"

namespace tenon {

ApiKeys::ApiKeys(const std::vector<std::string>& keys) {
  for (const std::string& key : keys) {
    // It would come from an unset shell variable, and must neither open the server nor lock everyone out.
    if (key.empty()) throw UsageError("--api-key is empty. Give a key, or leave the flag out");
    digests_.push_back(digest_of({key}));
  }
}

bool ApiKeys::admit(std::string_view authorization) const {
  if (digests_.empty()) return true;
  constexpr std::string_view kScheme = "Bearer ";
  const std::string scheme(authorization.substr(0, kScheme.size()));
  if (strcasecmp(scheme.c_str(), kScheme.begin()) != 0) return false;
  const Digest offered = digest_of({authorization.substr(kScheme.size())});
  bool known = false;
  for (const Digest& digest : digests_)
    known |= CRYPTO_memcmp(digest.data(), offered.data(), digest.size()) == 0;
  return known;
}

}  // namespace tenon

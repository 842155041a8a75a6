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

std::optional<size_t> ApiKeys::identify(std::string_view authorization, std::string_view x_api_key) const {
  if (digests_.empty()) return 0;
  constexpr std::string_view kScheme = "Bearer ";
  const std::string scheme(authorization.substr(0, kScheme.size()));
  const bool is_bearer = strcasecmp(scheme.c_str(), kScheme.begin()) == 0;
  std::optional<size_t> found;
  for (const std::string_view key : {x_api_key, is_bearer ? authorization.substr(kScheme.size()) : ""}) {
    const Digest offered = digest_of({key});
    for (size_t i = 0; i < digests_.size(); ++i) {
      if (CRYPTO_memcmp(digests_[i].data(), offered.data(), offered.size()) == 0) found = i;
    }
  }
  return found;
}

}  // namespace tenon

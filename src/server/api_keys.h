#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <optional>
#include "base/digest.h"

namespace tenon {

// Only digests are kept and compared, so that the time taken tells nothing of a key, not even its length.
class ApiKeys {
 public:
  // Throws UsageError.
  explicit ApiKeys(const std::vector<std::string>& keys);

  // Which of the keys a request has in one of these two headers. Without keys, every request has number 0.
  std::optional<size_t> identify(std::string_view authorization, std::string_view x_api_key) const;

 private:
  std::vector<Digest> digests_;
};

}  // namespace tenon

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/digest.h"

namespace tenon {

// Only digests are kept and compared, so that the time taken tells nothing of a key, not even its length.
class ApiKeys {
 public:
  // Throws UsageError.
  explicit ApiKeys(const std::vector<std::string>& keys);

  // Whether this Authorization header will do. Without keys, any will.
  bool admit(std::string_view authorization) const;

 private:
  std::vector<Digest> digests_;
};

}  // namespace tenon

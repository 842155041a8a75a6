#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/field.h"

namespace tenon::tokenization {

// Rewrites text before it is split into words.
class Normalizer {
 public:
  explicit Normalizer(const Field& field);

  std::string apply(std::string_view text) const;

 private:
  std::vector<std::function<std::string(std::string_view)>> steps_;
};

}  // namespace tenon::tokenization

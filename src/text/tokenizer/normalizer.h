#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <span>
#include "text/tokenizer/field.h"

namespace tenon::tokenization {

// Rewrites text before it is split into words.
class Normalizer {
 public:
  using Step = std::function<std::string(std::string_view)>;

  explicit Normalizer(std::span<const Field> steps);

  std::string apply(std::string_view text) const;

 private:
  void add(const Field& step);

  std::vector<Step> steps_;
};

}  // namespace tenon::tokenization

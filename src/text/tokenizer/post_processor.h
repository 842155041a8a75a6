#pragma once

#include <vector>

#include "base/token.h"
#include "text/tokenizer/field.h"

namespace tenon::tokenization {

// The special tokens that go around a text.
struct PostProcessor {
  std::vector<TokenId> before;
  std::vector<TokenId> after;
};

PostProcessor read_post_processor(const Field& field, int id_limit);

}  // namespace tenon::tokenization

#pragma once

#include <memory>
#include <string_view>

#include "base/json.h"
#include "frontend/field.h"

namespace tenon {

// A JSON object from someone we do not trust. Unlike parse_json, it takes time linear in the text however
// many keys there are, and bounds the number of values.
class Document {
 public:
  // Throws RequestError, whose message names `what` and the field in which the syntax went wrong.
  Document(std::string_view text, std::string_view what);
  ~Document();
  Document(const Document&) = delete;
  Document& operator=(const Document&) = delete;

  Field root() const { return Field(*root_); }

 private:
  std::unique_ptr<Json> root_;
};

}  // namespace tenon

#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "base/json.h"
#include "frontend/field.h"

namespace tenon {

// A JSON object whose faults are a request's.
class Document {
 public:
  // Throws RequestError, whose message names `what` and the field in which the syntax went wrong.
  Document(std::string_view text, std::string_view what);
  ~Document();
  Document(const Document&) = delete;
  Document& operator=(const Document&) = delete;

  // The most memory that parsing `text` can take, found without taking any.
  static uint64_t bytes_to_parse(std::string_view text);

  Field root() const { return Field(*root_); }

 private:
  std::unique_ptr<Json> root_;
};

}  // namespace tenon

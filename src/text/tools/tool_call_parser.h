#pragma once

#include <string_view>
#include <variant>
#include "text/tools/formats/gemma_calls.h"
#include "text/tools/formats/json_calls.h"
#include "text/tools/formats/python_calls.h"
#include "text/tools/formats/tag_calls.h"
#include "text/tools/marker_scanner.h"

namespace tenon {

// Splits an answer into content and calls, a byte at a time, so that how it is cut cannot matter. What looked
// like a call and broke off before it was announced becomes content.
class ToolCallParser {
 public:
  // `rules` must outlive the parser.
  explicit ToolCallParser(const ReplyRules& rules);

  void push(std::string_view text, ReplyEvents& out);
  void finish(ReplyEvents& out);

 private:
  using Reader = std::variant<JsonCalls, TagCalls, GemmaCalls, PythonCalls>;
  static Reader reader_for(const ReplyRules& rules);

  MarkerScanner markers_;
  Reader reader_;
};

}  // namespace tenon

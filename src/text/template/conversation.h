#pragma once

#include "base/json.h"
#include "text/template/heap.h"

// What transformers does to a conversation on its way into a template, and to the text on its way out.
namespace tenon::jinja {

// The template's variables. They point into `variables`, which must outlive them. Throws RequestError.
Entries prepare_variables(Heap& heap, const Json& variables);

// Leaves the final message open, by marking the end of its text and cutting the prompt at the mark.
// Both calls throw RequestError.
class Continuation {
 public:
  Continuation(Heap& heap, Entries& variables);
  void cut(std::string& prompt) const;

 private:
  Value mark(Value text);
  Value mark_last_text_part(Items parts);

  Heap& heap_;
  std::string_view final_text_;
};

}  // namespace tenon::jinja

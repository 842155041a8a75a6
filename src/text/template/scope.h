#pragma once

#include "text/template/heap.h"
#include "text/template/syntax.h"

namespace tenon::jinja {

// The variables of one loop iteration, macro call or block.
struct Scope {
  Scope* parent;
  Entries variables;
  bool captured = false;  // A closure refers to it, so it must outlast its block.
};

// A macro, a call block or a recursive loop, with the scope it was written in.
struct Closure {
  const Statement* definition;
  Scope* scope;
};

// Scopes live in the arena. One that nothing captured is used again, so iterating takes no memory.
class Scopes {
 public:
  // A new scope inside `parent`, which is the current one for as long as this lives.
  class Enter {
   public:
    Enter(Scopes& scopes, Scope* parent);
    ~Enter();
    Enter(const Enter&) = delete;
    Enter& operator=(const Enter&) = delete;

   private:
    Scopes& scopes_;
    Scope* previous_;
  };

  explicit Scopes(Heap& heap) : heap_(heap) {}

  Scope* current() const { return current_; }
  // Null if no enclosing scope has it.
  const Value* find(std::string_view name) const;
  void set(std::string_view name, Value value);
  Closure& capture(const Statement& definition);

 private:
  Heap& heap_;
  Scope* current_ = nullptr;
  Scope* unused_ = nullptr;  // A list, linked through `parent`.
};

}  // namespace tenon::jinja

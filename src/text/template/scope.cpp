#include "text/template/scope.h"

#include <utility>

#include "text/template/operators.h"

namespace tenon::jinja {

Scopes::Enter::Enter(Scopes& scopes, Scope* parent) : scopes_(scopes), previous_(scopes.current_) {
  if (!scopes.unused_) scopes.unused_ = &scopes.heap_.keep(Scope{nullptr, Entries(scopes.heap_.arena())});
  scopes.current_ = scopes.unused_;
  scopes.unused_ = std::exchange(scopes.current_->parent, parent);
}

Scopes::Enter::~Enter() {
  Scope* left = std::exchange(scopes_.current_, previous_);
  if (left->captured) return;
  left->variables.clear();
  left->parent = std::exchange(scopes_.unused_, left);
}

const Value* Scopes::find(std::string_view name) const {
  for (const Scope* scope = current_; scope; scope = scope->parent) {
    heap_.charge();
    if (const Value* found = find_key(heap_, scope->variables, Value::string(name))) return found;
  }
  return nullptr;
}

void Scopes::set(std::string_view name, Value value) {
  set_key(heap_, current_->variables, Value::string(name), value);
}

Closure& Scopes::capture(const Statement& definition) {
  for (Scope* scope = current_; scope && !scope->captured; scope = scope->parent) scope->captured = true;
  return heap_.keep(Closure{&definition, current_});
}

}  // namespace tenon::jinja

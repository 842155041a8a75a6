#pragma once

#include "text/template/heap.h"
#include "text/template/syntax.h"

// Python's operators, and the key look-up that rests on its equality.
namespace tenon::jinja {

bool equal(Heap& heap, Value left, Value right);
// `op` is kEqual or one after it.
bool compare(Heap& heap, Operator op, Value left, Value right);
// `op` is one before kEqual.
Value calculate(Heap& heap, Operator op, Value left, Value right);
Value negate(Value value);

// Null if the key is absent.
const Value* find_key(Heap& heap, std::span<const Entry> entries, Value key);
void set_key(Heap& heap, Entries& entries, Value key, Value value);
// Stable.
void sort_by_key(Heap& heap, Entries& entries, bool reverse = false);
// Fails on a list or dict, which Python cannot hash.
Value expect_key(Value key);

}  // namespace tenon::jinja

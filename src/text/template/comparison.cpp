#include <algorithm>
#include <compare>
#include <list>

#include "text/template/access.h"
#include "text/template/operators.h"
#include "text/template/template_error.h"
#include "text/template/text.h"

namespace tenon::jinja {
namespace {

std::partial_ordering order_numbers(Value left, Value right) {
  // Wide enough to hold any 64-bit integer exactly.
  const auto widen = [](Value number) -> long double {
    if (number.is(Kind::kHugeInteger)) return static_cast<uint64_t>(number.as_integer());
    if (number.is_integer()) return number.as_integer();
    return number.expect_number();
  };
  if (left.is_integer() && right.is_integer()) return left.as_integer() <=> right.as_integer();
  return widen(left) <=> widen(right);
}

std::partial_ordering order(Heap& heap, Value left, Value right) {
  if (left.is_number() && right.is_number()) return order_numbers(left, right);
  if (left.is_string() && right.is_string()) {
    // UTF-8 sorts as its code points do.
    heap.charge_bytes(std::min(left.text().size(), right.text().size()));
    return left.text() <=> right.text();
  }
  if (left.kind() != right.kind() || !(left.is(Kind::kList) || left.is(Kind::kTuple))) {
    left.expect_defined();
    right.expect_defined();
    fail("'{}' and '{}' cannot be put in order", left.type_name(), right.type_name());
  }
  const Heap::Level level(heap);
  const Items a = left.items();
  const Items b = right.items();
  for (size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
    if (!equal(heap, a[i], b[i])) return order(heap, a[i], b[i]);
  }
  return a.size() <=> b.size();
}

bool contains(Heap& heap, Value container, Value item) {
  if (container.is_string()) return find_first(heap, container.text(), item.expect_string()) != kNotFound;
  if (container.is(Kind::kDict)) return find_key(heap, container.entries(), expect_key(item)) != nullptr;
  const Items items = iterate(heap, container);
  const auto found = std::ranges::find_if(items, [&](Value other) { return equal(heap, item, other); });
  if (found == items.end()) return false;
  if (container.is(Kind::kGenerator)) container.as<Items>() = {found + 1, items.end()};
  return true;
}

}  // namespace

bool equal(Heap& heap, Value left, Value right) {
  heap.charge();
  if (left.is_string() && right.is_string()) {
    if (left.text().size() != right.text().size()) return false;
    heap.charge(left.text().size() / kBytesPerStep);
    return left.text() == right.text();
  }
  if (left.is_number() && right.is_number()) return std::is_eq(order_numbers(left, right));
  if (left.kind() != right.kind()) return false;
  const Heap::Level level(heap);
  if (left.is(Kind::kDictKeys) || left.is(Kind::kDictItems)) {
    return left.items().size() == right.items().size() &&
           std::ranges::all_of(left.items(), [&](Value item) { return contains(heap, right, item); });
  }
  if (left.is_indexable_array()) {
    return std::ranges::equal(left.items(), right.items(),
                              [&](Value a, Value b) { return equal(heap, a, b); });
  }
  if (left.is(Kind::kDict)) {
    return left.entries().size() == right.entries().size() &&
           std::ranges::all_of(left.entries(), [&](const Entry& entry) {
             const Value* other = find_key(heap, right.entries(), entry.key);
             return other && equal(heap, entry.value, *other);
           });
  }
  return left.is(Kind::kUndefined) || left.same_as(right);
}

bool compare(Heap& heap, Operator op, Value left, Value right) {
  switch (op) {
    case Operator::kEqual:
      return equal(heap, left, right);
    case Operator::kNotEqual:
      return !equal(heap, left, right);
    case Operator::kLess:
      return std::is_lt(order(heap, left, right));
    case Operator::kLessOrEqual:
      return std::is_lteq(order(heap, left, right));
    case Operator::kGreater:
      return std::is_gt(order(heap, left, right));
    case Operator::kGreaterOrEqual:
      return std::is_gteq(order(heap, left, right));
    default:
      return contains(heap, right, left) == (op == Operator::kIn);
  }
}

const Value* find_key(Heap& heap, std::span<const Entry> entries, Value key) {
  // Every variable is found here, and most names differ in length: passing those is nearly free.
  heap.charge(entries.size() / 16);
  for (const Entry& entry : entries) {
    if (key.is_string() && entry.key.is_string() && key.text().size() != entry.key.text().size()) continue;
    if (equal(heap, entry.key, key)) return &entry.value;
  }
  return nullptr;
}

void set_key(Heap& heap, Entries& entries, Value key, Value value) {
  if (const Value* found = find_key(heap, entries, expect_key(key))) {
    *const_cast<Value*>(found) = value;
  } else {
    entries.push_back({key, value});
  }
}

// Unlike stable_sort, a list takes its working memory from the render's budget.
void sort_by_key(Heap& heap, Entries& entries, bool reverse) {
  std::pmr::list<Entry> sorted(entries.begin(), entries.end(), heap.scratch());
  sorted.sort([&](const Entry& a, const Entry& b) {
    heap.charge();
    return compare(heap, reverse ? Operator::kGreater : Operator::kLess, a.key, b.key);
  });
  std::ranges::copy(sorted, entries.begin());
}

Value expect_key(Value key) {
  if (key.is(Kind::kList) || key.is(Kind::kDict)) fail("a {} cannot be a key", key.type_name());
  return key;
}

}  // namespace tenon::jinja

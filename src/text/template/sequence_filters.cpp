#include <algorithm>

#include "text/template/access.h"
#include "text/template/builtins.h"
#include "text/template/operators.h"
#include "text/template/printing.h"
#include "text/template/template_error.h"
#include "text/template/text.h"

namespace tenon::jinja {
namespace {

Items subject(const Call& call) {
  const Items items = iterate(call.heap, call.self);
  call.heap.charge(items.size());
  return items;
}

// What an item is sorted or told apart by.
Value key_of(Heap& heap, Value item, Value path, bool case_sensitive) {
  const Value key = get_path(heap, item, path);
  return key.is_string() && !case_sensitive ? change_case(heap, key.text(), Case::kLower) : key;
}

Value values_in_order(Heap& heap, Entries& keyed, bool reverse) {
  sort_by_key(heap, keyed, reverse);
  Values values(heap.scratch());
  for (const Entry& entry : keyed) values.push_back(entry.value);
  return heap.array(values);
}

Value count(const Call& call) {
  call.no_parameters();
  return Value::integer(length(call.heap, call.self));
}

Value to_list(const Call& call) {
  call.no_parameters();
  return Value::array(iterate(call.heap, call.self));
}

Value first(const Call& call) {
  call.no_parameters();
  if (call.self.is_string()) return get_item(call.heap, Value::string(call.self.text()), Value::integer(0));
  const Items items = iterate(call.heap, call.self);
  if (items.empty()) return Value::undefined("the first item of an empty list");
  if (call.self.is(Kind::kGenerator)) call.self.as<Items>() = items.subspan(1);
  return items.front();
}

Value last(const Call& call) {
  call.no_parameters();
  if (call.self.is(Kind::kGenerator)) call.self.reject("a list");
  if (call.self.is_string()) return get_item(call.heap, call.self, Value::integer(-1));
  const Items items = iterate(call.heap, call.self);
  return items.empty() ? Value::undefined("the last item of an empty list") : items.back();
}

Value reverse(const Call& call) {
  call.no_parameters();
  if (call.self.is_string()) {
    return get_slice(call.heap, call.self, Value::none(), Value::none(), Value::integer(-1));
  }
  const Items items = subject(call);
  const Values reversed(items.rbegin(), items.rend(), call.heap.scratch());
  return call.self.is(Kind::kGenerator) ? call.heap.array(reversed) : call.heap.generator(reversed);
}

Value items(const Call& call) {
  call.no_parameters();
  if (call.self.is(Kind::kUndefined)) return call.heap.generator({});
  return call.heap.generator(dict_items(call.heap, call.self));
}

Value join(const Call& call) {
  const auto [separator, attribute] = call.parameters(0, "d", "attribute");
  const std::string_view between = to_text(call.heap, separator.value_or(Value::string("")));
  const Items items = subject(call);
  TextBuilder out(call.heap);
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) out << between;
    write_text(out, get_path(call.heap, items[i], *attribute));
  }
  return out.finish();
}

Value sort(const Call& call) {
  const auto [reverse, case_sensitive, attribute] =
      call.parameters(0, "reverse", "case_sensitive", "attribute");
  // "a,b" sorts by two attributes.
  const Values paths = (*attribute).is_string() ? split(call.heap, attribute.text(), ",")
                                                : Values(1, *attribute, call.heap.scratch());
  Entries keyed(call.heap.scratch());
  for (const Value item : subject(call)) {
    Values keys(call.heap.scratch());
    for (const Value path : paths) keys.push_back(key_of(call.heap, item, path, case_sensitive.flag()));
    keyed.push_back({call.heap.array(keys), item});
  }
  return values_in_order(call.heap, keyed, reverse.flag());
}

Value sort_dict(const Call& call) {
  const auto [case_sensitive, by, reverse] = call.parameters(0, "case_sensitive", "by", "reverse");
  const std::string_view side = by.optional_text().value_or("key");
  if (side != "key" && side != "value") fail("'dictsort' sorts by 'key' or 'value'");
  const Value index = Value::integer(side == "key" ? 0 : 1);
  Entries keyed(call.heap.scratch());
  for (const Value pair : dict_items(call.heap, call.self)) {
    keyed.push_back({key_of(call.heap, pair, index, case_sensitive.flag()), pair});
  }
  return values_in_order(call.heap, keyed, reverse.flag());
}

Value unique(const Call& call) {
  const auto [case_sensitive, attribute] = call.parameters(0, "case_sensitive", "attribute");
  Entries seen(call.heap.scratch());
  Values kept(call.heap.scratch());
  for (const Value item : subject(call)) {
    set_key(call.heap, seen, key_of(call.heap, item, *attribute, case_sensitive.flag()), item);
    if (seen.size() > kept.size()) kept.push_back(item);
  }
  return call.heap.generator(kept);
}

template <Operator kBetter>
Value extreme(const Call& call) {
  const auto [case_sensitive, attribute] = call.parameters(0, "case_sensitive", "attribute");
  std::optional<Entry> best;
  for (const Value item : subject(call)) {
    const Value key = key_of(call.heap, item, *attribute, case_sensitive.flag());
    if (!best || compare(call.heap, kBetter, key, best->key)) best = {key, item};
  }
  return best ? best->value : Value::undefined("the extreme of an empty list");
}

Value sum(const Call& call) {
  const auto [attribute, start] = call.parameters(0, "attribute", "start");
  Value total = start.value_or(Value::integer(0));
  if (total.is_string()) fail("'sum' cannot add strings: use 'join'");
  for (const Value item : subject(call)) {
    total = calculate(call.heap, Operator::kAdd, total, get_path(call.heap, item, *attribute));
  }
  return total;
}

Value batch(const Call& call) {
  const auto [linecount, fill_with] = call.parameters(1, "linecount", "fill_with");
  if (linecount.integer() < 1) fail("'batch' needs a size of at least 1");
  const auto size = static_cast<size_t>(linecount.integer());
  Values rows(call.heap.scratch());
  for (Items rest = subject(call); !rest.empty();) {
    const Items taken = rest.first(std::min(size, rest.size()));
    rest = rest.subspan(taken.size());
    Values row(taken.begin(), taken.end(), call.heap.scratch());
    while (fill_with.given() && row.size() < size) row.push_back(*fill_with);
    rows.push_back(call.heap.array(row));
  }
  return call.heap.generator(rows);
}

// Applies the filter or test that the argument at `position` names, with the arguments after it.
Value apply_named(const Call& call, size_t position, bool is_test, Value item) {
  const Heap::Level level(call.heap);
  const std::string_view name = call.positional[position].expect_string();
  const Builtin* builtin = is_test ? find_test(name) : find_filter(name);
  if (!builtin) fail("{}", not_supported(is_test ? "test" : "filter", name));
  call.heap.charge(2);
  return (*builtin)(call.heap, item, call.positional.subspan(position + 1), call.keywords);
}

Value map_one(const Call& call, Value item) {
  if (!call.positional.empty()) return apply_named(call, 0, false, item);
  const auto [attribute, fallback] = call.parameters(1, "attribute", "default");
  return get_path(call.heap, item, *attribute, *fallback);
}

// Here and in `select`, anything false counts as an empty list, None included.
Value map(const Call& call) {
  Values results(call.heap.scratch());
  for (const Value item : call.self.truthy() ? subject(call) : Items())
    results.push_back(map_one(call, item));
  return call.heap.generator(results);
}

template <bool kKeep, bool kByAttribute>
Value select(const Call& call) {
  constexpr size_t kTest = kByAttribute ? 1 : 0;
  if (call.positional.size() < kTest) fail("'{}' needs an attribute", call.name);
  Values kept(call.heap.scratch());
  for (const Value item : call.self.truthy() ? subject(call) : Items()) {
    Value verdict = kByAttribute ? get_path(call.heap, item, call.positional[0]) : item;
    if (call.positional.size() > kTest) verdict = apply_named(call, kTest, true, verdict);
    if (verdict.truthy() == kKeep) kept.push_back(item);
  }
  return call.heap.generator(kept);
}

constexpr Builtin kFilters[] = {
    {"batch", batch},
    {"count", count},
    {"dictsort", sort_dict},
    {"first", first},
    {"items", items},
    {"join", join},
    {"last", last},
    {"length", count},
    {"list", to_list},
    {"map", map},
    {"max", extreme<Operator::kGreater>},
    {"min", extreme<Operator::kLess>},
    {"reject", select<false, false>},
    {"rejectattr", select<false, true>},
    {"reverse", reverse},
    {"select", select<true, false>},
    {"selectattr", select<true, true>},
    {"sort", sort},
    {"sum", sum},
    {"unique", unique},
};

}  // namespace

Builtins sequence_filters() { return kFilters; }

}  // namespace tenon::jinja

#include "text/template/access.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "text/template/builtins.h"
#include "text/template/loop.h"
#include "text/template/operators.h"
#include "text/template/template_error.h"
#include "text/template/text.h"
#include "text/template/unicode.h"

namespace tenon::jinja {
namespace {

Value element_at(Items items, int64_t index) {
  if (index < 0) index += std::ssize(items);
  if (index < 0 || index >= std::ssize(items)) return Value::undefined("an item past the end of a list");
  return items[index];
}

Value character_at(Heap& heap, Value string, int64_t index) {
  const std::string_view text = string.text();
  // For a negative index, clamping hides whether the text is long enough; the next character tells.
  if (index < 0) {
    std::string_view before = index == -1 ? text : text.substr(0, byte_offset(heap, text, index + 1));
    if (!before.empty()) return Value::string(take_last(before), string.kind());
  } else if (std::string_view after = text.substr(byte_offset(heap, text, index)); !after.empty()) {
    return Value::string(take_first(after), string.kind());
  }
  return Value::undefined("a character past the end of a string");
}

Values characters(Heap& heap, std::string_view text) {
  heap.charge(text.size());
  Values result(heap.scratch());
  while (!text.empty()) result.push_back(Value::string(take_first(text)));
  return result;
}

int64_t clamp_bound(Value bound, int64_t size, int64_t step, int64_t absent) {
  if (bound.is(Kind::kNone)) return absent;
  const int64_t index = bound.expect_integer();
  const int64_t lowest = step < 0 ? -1 : 0;
  return std::clamp(index < 0 ? index + size : index, lowest, lowest + size);
}

Values stride(Heap& heap, Items items, Value start, Value stop, int64_t step) {
  const int64_t size = std::ssize(items);
  step = std::clamp(step, -size - 1, size + 1);
  const int64_t begin = clamp_bound(start, size, step, step < 0 ? size - 1 : 0);
  const int64_t end = clamp_bound(stop, size, step, step < 0 ? -1 : size);
  Values result(heap.scratch());
  for (int64_t i = begin; step < 0 ? i > end : i < end; i += step) result.push_back(items[i]);
  return result;
}

Value slice_string(Heap& heap, Value string, Value start, Value stop, int64_t step) {
  const std::string_view text = string.text();
  if (step == 1) {
    const size_t begin = start.is(Kind::kNone) ? 0 : byte_offset(heap, text, start.expect_integer());
    const size_t end = stop.is(Kind::kNone) ? text.size() : byte_offset(heap, text, stop.expect_integer());
    return Value::string(text.substr(begin, std::max(begin, end) - begin), string.kind());
  }
  TextBuilder out(heap);
  for (const Value character : stride(heap, characters(heap, text), start, stop, step))
    out << character.text();
  return out.finish(string.kind());
}

Value path_key(std::string_view part) {
  int64_t index = 0;
  const bool is_index = std::ranges::all_of(part, is_ascii_digit) &&
                        std::from_chars(part.data(), part.data() + part.size(), index).ec == std::errc();
  return is_index ? Value::integer(index) : Value::string(part);
}

}  // namespace

Value get_member(Heap& heap, Value object, std::string_view name) {
  object.expect_defined();
  if (const Builtin* method = find_method(object, name)) return bind(heap, *method, object);
  if (object.is(Kind::kLoop)) return object.as<Loop>().attribute(name);
  if (object.is(Kind::kNamespace)) {
    if (const Value* found = find_key(heap, object.as<Entries>(), Value::string(name))) return *found;
  }
  return Value::undefined(name);
}

Value get_attribute(Heap& heap, Value object, std::string_view name) {
  if (!object.is(Kind::kDict) || find_method(object, name) || is_mutator(object, name)) {
    return get_member(heap, object, name);
  }
  const Value* found = find_key(heap, object.entries(), Value::string(name));
  return found ? *found : Value::undefined(name);
}

Value get_item(Heap& heap, Value object, Value key) {
  object.expect_defined();
  if (object.is(Kind::kDict)) {
    if (const Value* found = find_key(heap, object.entries(), key)) return *found;
  } else if (key.is_integer()) {
    if (object.is_indexable_array()) return element_at(object.items(), key.as_integer());
    if (object.is_string()) return character_at(heap, object, key.as_integer());
  }
  return key.is_string() ? get_member(heap, object, key.text()) : Value();
}

Value get_path(Heap& heap, Value object, Value path, Value fallback) {
  const auto follow = [&](Value key) {
    const Value item = get_item(heap, object, key);
    return item.is(Kind::kUndefined) && !fallback.is(Kind::kNone) ? fallback : item;
  };
  if (path.is(Kind::kNone)) return object;
  if (!path.is_string()) return follow(path);
  for (std::string_view rest = path.text();;) {
    const size_t dot = rest.find('.');
    const std::string_view part = rest.substr(0, dot);
    heap.charge_bytes(part.size());
    object = follow(path_key(part));
    if (dot == kNotFound) return object;
    rest.remove_prefix(dot + 1);
  }
}

Value get_slice(Heap& heap, Value object, Value start, Value stop, Value step) {
  if (!object.is_string() && !object.is_indexable_array()) object.reject("a string or list to slice");
  const int64_t increment = step.is(Kind::kNone) ? 1 : step.expect_integer();
  if (increment == 0) fail("a slice's step cannot be zero");
  if (object.is_string()) return slice_string(heap, object, start, stop, increment);
  const Items items = object.items();
  if (increment != 1) return heap.array(stride(heap, items, start, stop, increment), object.kind());
  const int64_t begin = clamp_bound(start, std::ssize(items), 1, 0);
  const int64_t end = clamp_bound(stop, std::ssize(items), 1, std::ssize(items));
  return Value::array(items.subspan(begin, std::max(begin, end) - begin), object.kind());
}

bool is_iterable(Value value) {
  return value.is_sized() || value.is(Kind::kGenerator) || value.is(Kind::kUndefined);
}

Items iterate(Heap& heap, Value value) {
  if (!is_iterable(value)) value.reject("something to iterate over");
  if (value.is_array()) return value.items();
  if (value.is(Kind::kGenerator)) return std::exchange(value.as<Items>(), {});
  if (value.is_string()) return heap.array(characters(heap, value.text())).items();
  if (value.is(Kind::kUndefined)) return {};
  Values keys(heap.scratch());
  for (const Entry& entry : value.entries()) keys.push_back(entry.key);
  return heap.array(keys).items();
}

int64_t length(Heap& heap, Value value) {
  if (value.is_string()) return text_length(heap, value.text());
  if (value.is_array()) return std::ssize(value.items());
  if (value.is(Kind::kDict)) return std::ssize(value.entries());
  if (value.is(Kind::kLoop)) return static_cast<int64_t>(value.as<Loop>().length());
  if (!value.is(Kind::kUndefined)) value.reject("something with a length");
  return 0;
}

Values dict_items(Heap& heap, Value dict) {
  if (!dict.is(Kind::kDict)) dict.reject("a dict");
  Values pairs(heap.scratch());
  for (const Entry& entry : dict.entries()) pairs.push_back(heap.pair(entry.key, entry.value));
  return pairs;
}

}  // namespace tenon::jinja

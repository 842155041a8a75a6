#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace tenon::jinja {

// Python's types, as far as a template can tell them apart. The order matters to Value's predicates.
enum class Kind : uint8_t {
  kUndefined,
  kNone,
  kBoolean,
  kInteger,
  kFloat,
  kHugeInteger,  // From JSON, 2^63 or more. It prints and compares, but takes no part in arithmetic.
  kString,
  kMarkup,  // A string marked safe: plain strings added to it are HTML-escaped.
  kList,
  kTuple,
  kRange,
  kDictKeys,
  kDictValues,
  kDictItems,
  kDict,
  kGenerator,  // Points to the Items it has yet to give. Always true, and has no length.
  kNamespace,  // Points to Entries.
  kLoop,
  kFunction,
  kMacro,
};

class Value;
struct Entry;
using Items = std::span<const Value>;

// A handle that owns nothing: it points into the template, the caller's JSON or the render's Heap.
class Value {
 public:
  Value() = default;

  // `name` is what was looked up, for the error if the value is used.
  static Value undefined(std::string_view name) { return {Kind::kUndefined, name.data(), name.size()}; }
  static Value none() { return {Kind::kNone, 0}; }
  static Value boolean(bool value) { return {Kind::kBoolean, value ? 1 : 0}; }
  static Value integer(int64_t value) { return {Kind::kInteger, value}; }
  static Value count(size_t value) { return integer(static_cast<int64_t>(value)); }
  static Value huge_integer(uint64_t value) { return {Kind::kHugeInteger, static_cast<int64_t>(value)}; }
  static Value floating(double value) { return Value(value); }
  static Value string(std::string_view text, Kind kind = Kind::kString) {
    return {kind, text.data(), text.size()};
  }
  static Value array(Items items, Kind kind = Kind::kList) { return {kind, items.data(), items.size()}; }
  static Value dict(std::span<const Entry> entries);
  static Value object(Kind kind, void* object) { return {kind, object, 0}; }

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_integer() const { return within(Kind::kBoolean, Kind::kInteger); }
  bool is_number() const { return within(Kind::kBoolean, Kind::kHugeInteger); }
  bool is_string() const { return within(Kind::kString, Kind::kMarkup); }
  bool is_indexable_array() const { return within(Kind::kList, Kind::kRange); }
  bool is_array() const { return within(Kind::kList, Kind::kDictItems); }
  bool is_sized() const { return within(Kind::kString, Kind::kDict); }

  // Unchecked: the caller has looked at the kind.
  int64_t as_integer() const { return integer_; }
  std::string_view text() const { return {static_cast<const char*>(pointer_), size_}; }
  Items items() const { return {static_cast<const Value*>(pointer_), size_}; }
  std::span<const Entry> entries() const;
  bool empty() const { return size_ == 0; }
  template <typename T>
  T& as() const {
    return *static_cast<T*>(const_cast<void*>(pointer_));
  }

  // Checked: these fail on any other kind.
  int64_t expect_integer() const;
  double expect_number() const;
  std::string_view expect_string() const;
  void expect_defined() const;
  // Fails with "expected `wanted`, not ...".
  [[noreturn]] void reject(std::string_view wanted) const;

  // Python's `is`.
  bool same_as(Value other) const;
  bool truthy() const;
  std::string_view type_name() const;

 private:
  Value(Kind kind, int64_t integer) : kind_(kind), integer_(integer) {}
  explicit Value(double number) : kind_(Kind::kFloat), float_(number) {}
  Value(Kind kind, const void* pointer, size_t size)
      : kind_(kind), size_(static_cast<uint32_t>(size)), pointer_(pointer) {}

  bool within(Kind first, Kind last) const { return kind_ >= first && kind_ <= last; }

  Kind kind_ = Kind::kUndefined;
  uint32_t size_ = 0;
  union {
    int64_t integer_;
    double float_;
    const void* pointer_ = nullptr;
  };
};

struct Entry {
  Value key;
  Value value;
};

inline Value Value::dict(std::span<const Entry> entries) {
  return {Kind::kDict, entries.data(), entries.size()};
}

inline std::span<const Entry> Value::entries() const { return {static_cast<const Entry*>(pointer_), size_}; }

}  // namespace tenon::jinja

#include "text/template/heap.h"

#include <algorithm>
#include <memory>

#include "text/template/template_error.h"

namespace tenon::jinja {
namespace {

// Shorter results cost less to copy again than to keep track of.
constexpr size_t kMinGrowableBytes = 256;

void check_text_size(size_t bytes) {
  if (bytes > kMaxTextBytes) fail("the text grows past the limit of {} MiB", kMaxTextBytes / kMiB);
}

}  // namespace

void* Heap::Meter::do_allocate(size_t bytes, size_t alignment) {
  if (bytes > kMaxMemoryBytes - held_) {
    fail("rendering needs more than the limit of {} MiB of memory", kMaxMemoryBytes / kMiB);
  }
  void* pointer = std::pmr::new_delete_resource()->allocate(bytes, alignment);
  held_ += bytes;
  return pointer;
}

void Heap::Meter::do_deallocate(void* pointer, size_t bytes, size_t alignment) {
  std::pmr::new_delete_resource()->deallocate(pointer, bytes, alignment);
  held_ -= bytes;
}

void Heap::fail_on_depth() { fail("calls or values nest past the limit of {} levels", kMaxDepth); }

void Heap::fail_on_steps() { fail("rendering takes more than the limit of {} steps", kMaxSteps); }

template <typename T>
std::span<const T> Heap::copy(std::span<const T> from) {
  charge_bytes(from.size_bytes());
  T* to = static_cast<T*>(arena_.allocate(from.size_bytes(), alignof(T)));
  std::uninitialized_copy(from.begin(), from.end(), to);
  return {to, from.size()};
}

template <typename T>
std::span<const T> Heap::append(std::span<const T> left, std::span<const T> right) {
  if (left.empty()) return right;
  if (right.empty()) return left;
  const size_t size = left.size() + right.size();
  size_t spare = 0;
  const auto room = spare_.find(left.data() + left.size());
  if (room != spare_.end() && room->second >= right.size_bytes()) {
    spare = room->second - right.size_bytes();
    spare_.erase(room);
  } else {
    const size_t bytes = size * sizeof(T);
    if (bytes >= kMinGrowableBytes) spare = bytes / 2;
    charge_bytes(left.size_bytes());
    T* moved = static_cast<T*>(arena_.allocate(bytes + spare, alignof(T)));
    std::uninitialized_copy(left.begin(), left.end(), moved);
    left = {moved, left.size()};
  }
  // No value reaches past the end of `left`, so none sees this write.
  charge_bytes(right.size_bytes());
  T* end = std::uninitialized_copy(right.begin(), right.end(), const_cast<T*>(left.data()) + left.size());
  if (spare > 0) spare_[end] = spare;
  return {left.data(), size};
}

Value Heap::string(std::string_view text, Kind kind) {
  return Value::string({copy(std::span(text)).data(), text.size()}, kind);
}

Value Heap::array(Items items, Kind kind) { return Value::array(copy(items), kind); }

Value Heap::pair(Value first, Value second) {
  const Value both[] = {first, second};
  return array(both, Kind::kTuple);
}

Value Heap::generator(Items items) { return Value::object(Kind::kGenerator, &keep(copy(items))); }

Value Heap::dict(std::span<const Entry> entries) { return Value::dict(copy(entries)); }

Value Heap::make_namespace(std::span<const Entry> entries) {
  return Value::object(Kind::kNamespace, &keep(Entries(entries.begin(), entries.end(), &arena_)));
}

std::string_view Heap::concatenate(std::string_view left, std::string_view right) {
  check_text_size(left.size() + right.size());
  const std::span<const char> joined = append(std::span(left), std::span(right));
  return {joined.data(), joined.size()};
}

Items Heap::concatenate(Items left, Items right) { return append(left, right); }

TextBuilder& TextBuilder::operator<<(std::string_view piece) {
  check_text_size(text_.size() + piece.size());
  heap_.charge_bytes(piece.size());
  text_ += piece;
  return *this;
}

void TextBuilder::repeat(std::string_view piece, int64_t times) {
  if (times <= 0 || piece.empty()) return;
  const size_t bytes = std::min<size_t>(times, kMaxTextBytes + 1) * piece.size();
  const size_t start = text_.size();
  check_text_size(start + bytes);
  heap_.charge_bytes(bytes);
  text_.reserve(start + bytes);
  text_ += piece;
  for (size_t done = piece.size(); done < bytes; done *= 2) {
    text_.append(text_, start, std::min(done, bytes - done));
  }
}

}  // namespace tenon::jinja

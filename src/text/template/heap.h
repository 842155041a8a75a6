#pragma once

#include <memory_resource>
#include <string>
#include <unordered_map>
#include <vector>

#include "text/template/bounds.h"
#include "text/template/value.h"

namespace tenon::jinja {

// Temporaries. Built on Heap::scratch(), so that they count against the render's memory while they live.
using Values = std::pmr::vector<Value>;
using Entries = std::pmr::vector<Entry>;

// The memory and the budget of one render. Values live in an arena that is freed whole, so cycles cannot
// leak and no destructor recurses.
class Heap {
 public:
  // One level of recursion, for as long as it lives.
  class Level {
   public:
    explicit Level(Heap& heap) : heap_(heap) {
      if (++heap_.depth_ > kMaxDepth) fail_on_depth();
    }
    ~Level() { --heap_.depth_; }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;

   private:
    Heap& heap_;
  };

  void charge(uint64_t steps = 1) {
    steps_ += steps;
    if (steps_ > kMaxSteps) fail_on_steps();
  }
  void charge_bytes(size_t bytes) { charge(1 + bytes / kBytesPerStep); }

  std::pmr::memory_resource* scratch() { return &meter_; }

  // The object is never destroyed, so any memory it owns must come from arena().
  template <typename T>
  T& keep(T object) {
    return *new (arena_.allocate(sizeof(T), alignof(T))) T(std::move(object));
  }
  std::pmr::memory_resource* arena() { return &arena_; }

  // These copy their argument into the arena.
  Value string(std::string_view text, Kind kind = Kind::kString);
  Value array(Items items, Kind kind = Kind::kList);
  Value pair(Value first, Value second);
  Value generator(Items items);
  Value dict(std::span<const Entry> entries);
  Value make_namespace(std::span<const Entry> entries);

  // A long result gets spare room, which the next concatenation onto it fills in place. Growing a string
  // or list in a loop therefore takes linear time and memory.
  std::string_view concatenate(std::string_view left, std::string_view right);
  Items concatenate(Items left, Items right);

 private:
  class Meter : public std::pmr::memory_resource {
    void* do_allocate(size_t bytes, size_t alignment) override;
    void do_deallocate(void* pointer, size_t bytes, size_t alignment) override;
    bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

    size_t held_ = 0;
  };

  [[noreturn]] static void fail_on_depth();
  [[noreturn]] static void fail_on_steps();

  template <typename T>
  std::span<const T> copy(std::span<const T> from);
  template <typename T>
  std::span<const T> append(std::span<const T> left, std::span<const T> right);

  Meter meter_;
  std::pmr::monotonic_buffer_resource arena_{&meter_};
  // The bytes that are free after the end of a concatenation.
  std::pmr::unordered_map<const void*, size_t> spare_{&meter_};
  uint64_t steps_ = 0;
  int depth_ = 0;
};

// A string under construction, within the render's limits.
class TextBuilder {
 public:
  explicit TextBuilder(Heap& heap) : heap_(heap), text_(heap.scratch()) {}

  TextBuilder& operator<<(std::string_view piece);
  // Nothing if `times` is not positive.
  void repeat(std::string_view piece, int64_t times);

  Heap& heap() const { return heap_; }
  std::string_view view() const { return text_; }
  Value finish(Kind kind = Kind::kString) const { return heap_.string(text_, kind); }

 private:
  Heap& heap_;
  std::pmr::string text_;
};

}  // namespace tenon::jinja

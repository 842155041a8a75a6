#pragma once

#include <coroutine>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include "base/token.h"
#include "server/json_writer.h"

namespace tenon {

// A reply goes out in pieces of about this size, each made only when the last has been taken. Making one
// takes about 0.2 ms, which other connections can wait for.
constexpr size_t kPieceBytes = 32 << 10;
// A piece and the value that overfills it, with the state of the reply that it is part of.
constexpr uint64_t kReplyBytes = 2 * kPieceBytes;

// A coroutine that writes JSON of any size in bounded memory. `co_yield json` pauses it if a piece is full,
// and `co_yield other_writing(...)` runs another to its end. It starts only when advanced, so whatever its
// arguments refer to must last until it ends.
class [[nodiscard]] Writing {
 public:
  struct Promise;
  using promise_type = Promise;

  Writing() = default;
  Writing(Writing&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  Writing& operator=(Writing other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Writing() {
    if (handle_) handle_.destroy();
  }

  bool finished() const { return !handle_; }

  // Writes until the next pause, or to the end.
  void advance();

 private:
  explicit Writing(std::coroutine_handle<promise_type> handle) : handle_(handle) {}

  std::coroutine_handle<promise_type> handle_;
};

struct Writing::Promise {
  struct Pause : std::suspend_always {
    bool needed;
    bool await_ready() const noexcept { return !needed; }
  };

  Writing get_return_object() { return Writing(std::coroutine_handle<promise_type>::from_promise(*this)); }
  std::suspend_always initial_suspend() noexcept { return {}; }
  std::suspend_always final_suspend() noexcept { return {}; }
  void return_void() {}
  void unhandled_exception() { throw; }

  Pause yield_value(const JsonWriter& json) { return {{}, json.size() >= kPieceBytes}; }
  std::suspend_always yield_value(Writing&& other) {
    inner = std::move(other);
    return {};
  }

  Writing inner;
};

Writing write_ids(JsonWriter& json, std::span<const TokenId> ids);

// Adds valid UTF-8 to the string that `json` has open.
Writing write_text(JsonWriter& json, std::string_view text);

}  // namespace tenon

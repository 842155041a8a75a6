#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace tenon {

// Bad input of any kind. The message is written for the user: the thing, the numbers, the way out.
class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// Flags that are wrong in themselves or cannot be met on this machine.
class UsageError : public Error {
 public:
  using Error::Error;
};

// A model's files are missing, damaged or unsupported.
class ModelError : public Error {
 public:
  using Error::Error;
};

// One request is wrong. `field` is the request field at fault, as the HTTP API spells it.
class RequestError : public Error {
 public:
  template <typename... Args>
  RequestError(std::string field, fmt::format_string<Args...> format, Args&&... args)
      : Error(format, std::forward<Args>(args)...), field_(std::move(field)) {}

  const std::string& field() const { return field_; }

 private:
  std::string field_;
};

[[noreturn]] void assertion_failed(const char* condition, const char* file, int line);

}  // namespace tenon

// For bugs, never for input. It stays on in release builds.
#define TENON_ASSERT(condition) \
  ((condition) ? static_cast<void>(0) : ::tenon::assertion_failed(#condition, __FILE__, __LINE__))

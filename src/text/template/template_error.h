#pragma once

#include "base/error.h"

namespace tenon::jinja {

// A template that does not parse, or that fails or passes a limit while it renders.
class TemplateError : public Error {
 public:
  using Error::Error;
};

// The template called raise_exception(): the message is its author's, meant for the user as it is.
class RaisedError : public Error {
 public:
  using Error::Error;
};

// Out of line, so that the many checks cost neither stack nor compile time.
[[noreturn]] void throw_formatted(int line, fmt::string_view format, fmt::format_args args);

template <typename... Args>
[[noreturn]] void fail_at(int line, fmt::format_string<Args...> format, Args&&... args) {
  throw_formatted(line, format, fmt::make_format_args(args...));
}

// While rendering. The evaluator adds the line.
template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw_formatted(0, format, fmt::make_format_args(args...));
}

}  // namespace tenon::jinja

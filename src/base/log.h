#pragma once

#include <fmt/core.h>

#include <concepts>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// Lines for whoever runs the program, on standard error. Control characters are escaped, so one call makes
// one line whatever a request has put into it.
namespace tenon::log {

enum class Level { kDebug, kInfo, kWarning, kError };

// Follows the message as key=value, or is a member of the line's JSON object. The key is a plain word.
struct Field {
  Field(std::string_view name, std::string_view text) : key(name), value(text), is_text(true) {}
  Field(std::string_view name, std::integral auto number) : key(name), value(fmt::format("{}", number)) {}
  // Rounded to three decimals.
  Field(std::string_view name, double number);

  std::string_view key;
  std::string value;
  bool is_text = false;
};

// For the whole process. Until it is called, lines are text and the least level is kInfo.
void configure(Level least, bool json);

bool enabled(Level level);

//   log::write(log::Level::kInfo, "Request", {{"id", label}, {"status", 200}, {"seconds", 0.25}});
void write(Level level, std::string_view message, const std::vector<Field>& fields = {});

template <typename... Args>
void debug(fmt::format_string<Args...> format, Args&&... args) {
  if (enabled(Level::kDebug)) write(Level::kDebug, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kInfo, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void warning(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kWarning, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void error(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kError, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace tenon::log

#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <memory>
#include <nlohmann/json.hpp>

namespace tenon::log {
namespace {

spdlog::logger make_logger(const char* pattern, spdlog::pattern_time_type zone) {
  spdlog::logger logger("tenon", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
  logger.set_pattern(pattern, zone);
  logger.set_level(spdlog::level::debug);
  return logger;
}

struct Output {
  std::atomic<Level> least = Level::kInfo;
  std::atomic<bool> is_json = false;
  spdlog::logger text = make_logger("%Y-%m-%d %H:%M:%S.%e %^%l%$ %v", spdlog::pattern_time_type::local);
  spdlog::logger json =
      make_logger(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v})", spdlog::pattern_time_type::utc);
};

// It is never destroyed, since an engine that Python holds may still log while the process exits.
Output& output() {
  static Output& instance = *new Output;
  return instance;
}

// All in ASCII, with U+FFFD for what is not UTF-8.
std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

// The bytes of the control character or line separator that `text` begins with, or 0.
size_t control_length(std::string_view text) {
  if (static_cast<unsigned char>(text[0]) < 0x20 || text[0] == 0x7f) return 1;
  if (text.substr(0, 2) >= "\xC2\x80" && text.substr(0, 2) <= "\xC2\x9F") return 2;
  return text.starts_with("\u2028") || text.starts_with("\u2029") ? 3 : 0;
}

std::string text_line(std::string_view message, const std::vector<Field>& fields) {
  std::string line;
  while (!message.empty()) {
    const size_t length = control_length(message);
    if (length == 0) {
      line += message[0];
    } else {
      const std::string escaped = json_string(message.substr(0, length));
      line.append(escaped, 1, escaped.size() - 2);
    }
    message.remove_prefix(std::max<size_t>(length, 1));
  }
  const auto is_plain = [](char c) { return c > ' ' && c < 0x7f && c != '"' && c != '=' && c != '\\'; };
  for (const Field& field : fields) {
    const bool bare = !field.value.empty() && std::ranges::all_of(field.value, is_plain);
    line += fmt::format(" {}={}", field.key, bare ? field.value : json_string(field.value));
  }
  return line;
}

std::string json_members(std::string_view message, const std::vector<Field>& fields) {
  std::string line = R"("message":)" + json_string(message);
  for (const Field& field : fields) {
    line += fmt::format(R"(,"{}":{})", field.key, field.is_text ? json_string(field.value) : field.value);
  }
  return line;
}

}  // namespace

Field::Field(std::string_view name, double number)
    : key(name),
      value(std::isfinite(number) ? fmt::format("{}", std::round(number * 1000) / 1000) : "null") {}

void configure(Level least, bool json) {
  output().least = least;
  output().is_json = json;
}

bool enabled(Level level) { return level >= output().least; }

void write(Level level, std::string_view message, const std::vector<Field>& fields) {
  constexpr std::array kSeverities{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                   spdlog::level::err};
  if (!enabled(level)) return;
  const bool is_json = output().is_json;
  const std::string line = is_json ? json_members(message, fields) : text_line(message, fields);
  (is_json ? output().json : output().text)
      .log(kSeverities.at(static_cast<size_t>(level)), spdlog::string_view_t(line.data(), line.size()));
}

}  // namespace tenon::log

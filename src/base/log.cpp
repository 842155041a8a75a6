#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <memory>

namespace tenon::log {
namespace {

spdlog::logger make_logger() {
  spdlog::logger logger("tenon", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
  logger.set_pattern("%Y-%m-%d %H:%M:%S.%e %^%l%$ %v");
  return logger;
}

}  // namespace

void write(Level level, std::string_view message) {
  static spdlog::logger logger = make_logger();
  const auto severity = level == Level::kInfo      ? spdlog::level::info
                        : level == Level::kWarning ? spdlog::level::warn
                                                   : spdlog::level::err;
  logger.log(severity, spdlog::string_view_t(message.data(), message.size()));
}

}  // namespace tenon::log

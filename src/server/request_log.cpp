#include "server/request_log.h"

#include <sys/random.h>

#include <array>

#include "base/log.h"
#include "frontend/token_text.h"
#include "server/gate.h"

namespace tenon {
namespace {

std::string short_text(std::string_view text) {
  constexpr size_t kLongest = 128;
  return repair_utf8(text.substr(0, kLongest));
}

}  // namespace

std::string random_id() {
  std::array<uint64_t, 2> bits{};
  if (getrandom(bits.data(), sizeof(bits), 0) != sizeof(bits)) throw Error("the system gave no random bytes");
  return fmt::format("{:016x}{:016x}", bits[0], bits[1]);
}

std::string label_of(const HttpRequest& request) { return short_text(request.request_id); }

RequestRecord::RequestRecord(std::string_view method, const HttpRequest& request)
    : method_(short_text(method)), path_(short_text(request.path)), id_(label_of(request)) {}

void RequestRecord::write(std::string_view ending) const {
  const bool is_routine = is_probe(path_) || (path_ == "/load" && status == 200);
  const log::Level level = is_routine ? log::Level::kDebug : log::Level::kInfo;
  if (!log::enabled(level)) return;
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start_;
  std::vector<log::Field> fields{{"request_id", id_},
                                 {"method", method_},
                                 {"path", path_},
                                 {"status", status},
                                 {"seconds", time.count()}};
  if (tokens) {
    fields.emplace_back("prompt_tokens", tokens->prompt);
    fields.emplace_back("completion_tokens", tokens->completion);
  }
  if (!ending.empty()) fields.emplace_back("ended", ending);
  log::write(level, "Request", fields);
}

}  // namespace tenon

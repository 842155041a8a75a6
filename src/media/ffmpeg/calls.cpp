#include "media/ffmpeg/calls.h"

extern "C" {
#include <libavutil/error.h>
#include <libavutil/log.h>
}

#include <algorithm>
#include <array>
#include <cstdio>
#include <mutex>
#include <utility>

#include "media/ffmpeg/interface.h"

namespace tenon::ffmpeg {
namespace {

// FFmpeg has one log for the process, which Python's other packages may share.
thread_local Call* current_call = nullptr;

}  // namespace

Call::Call() : outer_(std::exchange(current_call, this)) {
  static std::once_flag once;
  std::call_once(once, [] { av_log_set_callback(log); });
}

Call::~Call() { current_call = outer_; }

void Call::log(void* context, int level, const char* format, va_list arguments) {
  if (current_call == nullptr) return av_log_default_callback(context, level, format, arguments);
  std::string& error = current_call->error_;
  if (level > AV_LOG_ERROR || !error.empty()) return;
  std::array<char, 200> text{};
  if (std::vsnprintf(text.data(), text.size(), format, arguments) > 0) error = text.data();
  // It may quote the file.
  std::ranges::replace_if(error, [](char letter) { return letter < ' ' || letter > '~'; }, ' ');
  error.erase(error.find_last_not_of(' ') + 1);
}

void Call::check(int status) const {
  if (status >= 0) return;
  check_log();
  std::array<char, AV_ERROR_MAX_STRING_SIZE> text{};
  av_strerror(status, text.data(), text.size());
  throw Failure(text.data());
}

void Call::check_log() const {
  if (!error_.empty()) throw Failure(error_);
}

}  // namespace tenon::ffmpeg

#pragma once

#include <cstdarg>
#include <memory>
#include <new>
#include <string>

// Calling FFmpeg: its errors, its log and its ownership.
namespace tenon::ffmpeg {

// While one lives, what FFmpeg logs on this thread is not printed. Its first error is kept, since that says
// more than a status does.
class Call {
 public:
  Call();
  ~Call();
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  // Throws Failure if `status` is an error.
  void check(int status) const;
  // The same if an error was logged, which is all that some demuxers do about damage.
  void check_log() const;

 private:
  static void log(void* context, int level, const char* format, va_list arguments);

  std::string error_;
  Call* outer_;
};

template <auto Free>
struct Freeing {
  template <typename T>
  void operator()(T* object) const {
    Free(&object);
  }
};

template <typename T, auto Free>
using Owned = std::unique_ptr<T, Freeing<Free>>;

template <typename T>
T* allocated(T* object) {
  if (object == nullptr) throw std::bad_alloc();
  return object;
}

}  // namespace tenon::ffmpeg

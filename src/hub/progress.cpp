#include "hub/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/log.h"
#include "hub/disk.h"

namespace tenon::hub {
namespace {

using namespace std::chrono_literals;

// Smaller files are over before anyone could read a bar.
constexpr uint64_t kSmallestShown = 1 << 20;

size_t terminal_width() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress(std::string name, uint64_t size, bool enabled, Unit unit)
    : name_(std::move(name)),
      size_(size),
      unit_(unit),
      enabled_(enabled && size >= (unit == Unit::kBytes ? kSmallestShown : 1)),
      terminal_(::isatty(STDERR_FILENO) == 1) {}

Progress::~Progress() {
  if (drawn_) std::fputc('\n', stderr);
}

void Progress::update(uint64_t done) {
  if (!enabled_) return;
  first_ = std::min(first_, done);
  const auto now = Clock::now();
  if (done < size_ && now - shown_ < (terminal_ ? 100ms : 5000ms)) return;
  shown_ = now;
  if (terminal_) {
    draw(done, figures(done, now));
  } else {
    log::info("{} {}", name_, figures(done, now));
  }
}

std::string Progress::figures(uint64_t done, Clock::time_point now) const {
  const double seconds = std::max(std::chrono::duration<double>(now - started_).count(), 1e-3);
  const double speed = static_cast<double>(done - first_) / seconds;
  const bool in_bytes = unit_ == Unit::kBytes;
  std::string text =
      fmt::format("{:3}% of {}", done * 100 / size_, in_bytes ? format_size(size_) : std::to_string(size_));
  if (speed > 0)
    text += fmt::format(", {}/s",
                        in_bytes ? format_size(static_cast<uint64_t>(speed)) : fmt::format("{:.1f}", speed));
  if (speed > 0 && done < size_) {
    const auto left = static_cast<uint64_t>(static_cast<double>(size_ - done) / speed);
    text += fmt::format(", {}:{:02} left", left / 60, left % 60);
  }
  return text;
}

void Progress::draw(uint64_t done, const std::string& figures) {
  // Room for the longest figures, so that the bar keeps its length.
  constexpr size_t kBesideBar = 50;
  const size_t width = terminal_width();
  const size_t cells = std::clamp<size_t>(width - std::min(width, name_.size() + kBesideBar), 10, 40);
  const size_t filled = done * cells / size_;
  std::string line =
      fmt::format("{} [{}{}] {}", name_, std::string(filled, '#'), std::string(cells - filled, '-'), figures);
  // A line that wraps cannot be drawn over.
  if (line.size() >= width) line.erase(0, line.size() - width + 1);
  std::fputs(fmt::format("\r{}\x1b[K", line).c_str(), stderr);
  drawn_ = true;
}

}  // namespace tenon::hub

#include "settings.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <string_view>

#include "failure.h"

namespace tenon::emulation {
namespace {

// The list's numbers, up to the first entry that is not one, at which `text` is left.
std::vector<uint64_t> take_numbers(std::string_view& text) {
  std::vector<uint64_t> numbers;
  while (!text.empty()) {
    const std::string_view entry = text.substr(0, text.find(','));
    uint64_t number = 0;
    const auto [end, error] = std::from_chars(entry.data(), entry.data() + entry.size(), number);
    if (error != std::errc() || end != entry.data() + entry.size()) break;
    numbers.push_back(number);
    text.remove_prefix(std::min(text.size(), entry.size() + 1));
  }
  return numbers;
}

std::string_view read_text(const char* name) {
  const char* text = std::getenv(name);
  return text != nullptr ? text : "";
}

std::vector<uint64_t> read_numbers(const char* name) {
  std::string_view text = read_text(name);
  std::vector<uint64_t> numbers = take_numbers(text);
  if (!text.empty()) die("%s is \"%s\", which is not made of decimal numbers", name, std::getenv(name));
  return numbers;
}

std::optional<uint64_t> read_number(const char* name, size_t index = 0) {
  const std::vector<uint64_t> numbers = read_numbers(name);
  if (numbers.empty()) return std::nullopt;
  return numbers[std::min(index, numbers.size() - 1)];
}

std::vector<uint64_t> visible_devices() {
  const uint64_t count = read_number("TENON_EMULATED_DEVICES").value_or(4);
  std::vector<uint64_t> visible;
  if (const char* chosen = std::getenv("CUDA_VISIBLE_DEVICES")) {
    std::string_view text = chosen;
    for (const uint64_t number : take_numbers(text)) {
      if (number >= count) break;
      if (std::ranges::count(visible, number) > 0) return {};
      visible.push_back(number);
    }
  } else {
    for (uint64_t number = 0; number < count; ++number) visible.push_back(number);
  }
  return visible;
}

Driver read_driver() {
  const std::string_view name = read_text("TENON_EMULATED_DRIVER");
  if (name.empty()) return Driver::kWorking;
  if (name == "missing") return Driver::kMissing;
  if (name == "old") return Driver::kOld;
  if (name == "broken") return Driver::kBroken;
  die("TENON_EMULATED_DRIVER must be missing, old or broken");
}

int read_capability() {
  const uint64_t capability = read_number("TENON_EMULATED_CAPABILITY").value_or(90);
  if (capability != 89 && capability != 90 && capability != 120)
    die("TENON_EMULATED_CAPABILITY must be 89, 90 or 120");
  return static_cast<int>(capability);
}

Settings read_settings() {
  Settings read{
      .multiprocessors = static_cast<int>(read_number("TENON_EMULATED_MULTIPROCESSORS").value_or(8)),
      .capability = read_capability(),
      .driver = read_driver(),
      .fault_after = read_number("TENON_EMULATED_FAULT_AFTER"),
      .wrong_wgmma = read_numbers("TENON_EMULATED_WRONG_WGMMA"),
      .lost_copies = read_numbers("TENON_EMULATED_LOST_COPIES"),
      .seed = read_number("TENON_EMULATED_SEED").value_or(1)};
  for (const uint64_t number : visible_devices()) {
    read.devices.push_back({.number = static_cast<int>(number),
                            .total_bytes = read_number("TENON_EMULATED_MEMORY", number).value_or(1 << 30),
                            .held_bytes = read_number("TENON_EMULATED_HELD", number).value_or(0)});
  }
  return read;
}

int open_log() {
  const std::string path(read_text("TENON_EMULATED_LOG"));
  if (path.empty()) return -1;
  const int file = ::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
  if (file < 0) die("cannot open TENON_EMULATED_LOG, %s", path.c_str());
  return file;
}

// Unbuffered, so that a test can read it while the program runs.
void append(const std::string& line) {
  static const int file = open_log();
  if (file >= 0 && ::write(file, line.data(), line.size()) < 0) die("cannot write to TENON_EMULATED_LOG");
}

}  // namespace

const Settings& settings() {
  // Never destroyed: other static objects may call CUDA as they are.
  static const Settings* const read = new Settings(read_settings());
  return *read;
}

bool peer_access_is_possible() { return read_number("TENON_EMULATED_PEER_ACCESS").value_or(1) != 0; }

void log(const char* event, size_t bytes) { append(event + (' ' + std::to_string(bytes)) + '\n'); }

void log(const char* event, int device, const std::string& detail) {
  append(event + (' ' + std::to_string(settings().devices[device].number)) + (detail.empty() ? "" : " ") +
         detail + '\n');
}

}  // namespace tenon::emulation

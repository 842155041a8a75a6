#include "cli/collect_env.h"

#include <fmt/ranges.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <memory>
#include <set>
#include <utility>

#include "backend/cpu/kernels.h"
#include "base/bytes.h"
#include "base/machine.h"
#include "base/version.h"
#include "media/codecs/ffmpeg.h"
#include "ranks/devices.h"

namespace tenon::cli {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

#ifdef __clang__
constexpr std::string_view kCompiler = "Clang " __clang_version__;
#else
constexpr std::string_view kCompiler = "GCC " __VERSION__;
#endif

std::string row(std::string_view name, const auto& value) { return fmt::format("  {:<22}{}\n", name, value); }

// What follows `key` on the first line that begins with it, without separators and quotes.
std::string value_in(const fs::path& file, std::string_view key) {
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) {
    if (!line.starts_with(key)) continue;
    line.erase(0, line.find_first_not_of(" \t:=\"", key.size()));
    return line.erase(line.find_last_not_of(" \"") + 1);
  }
  return "unknown";
}

std::string system_rows() {
  utsname names{};
  ::uname(&names);
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  return row("OS", value_in("/etc/os-release", "PRETTY_NAME")) +
         row("kernel", fmt::format("{} {} {}", names.sysname, names.release, names.machine)) +
         row("open files limit", fmt::format("{} (hard {})", files.rlim_cur, files.rlim_max));
}

std::string processor_rows() {
  std::vector<std::string_view> kernels;
  for (const cpu::Kernels* set : cpu::supported_kernels()) kernels.emplace_back(set->name);
  return row("model", value_in("/proc/cpuinfo", "model name")) +
         row("processors", ::sysconf(_SC_NPROCESSORS_ONLN)) + row("usable processors", usable_processors()) +
         row("usable cores", usable_cores()) +
         row("NUMA node ids", value_in("/sys/devices/system/node/online", "")) +
         row("kernels", kernels.empty() ? "none" : fmt::format("{}", fmt::join(kernels, ", ")));
}

std::string memory_rows() {
  const uint64_t installed = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  const uint64_t usable = total_memory();
  return row("installed", format_bytes(installed)) +
         row("cgroup limit", usable < installed ? format_bytes(usable) : "none below that") +
         row("available", format_bytes(available_memory())) +
         row("huge pages", value_in("/sys/kernel/mm/transparent_hugepage/enabled", ""));
}

std::string gpu_rows() {
  std::string rows;
  for (const std::string& line : describe_gpus()) rows += fmt::format("  {}\n", line);
  return rows;
}

// It also shows cards that are hidden from Tenon, and the driver's version. A broken driver can make it hang.
std::string nvidia_smi_rows() {
  constexpr const char* kCommand =
      "timeout -s KILL 20 nvidia-smi --format=csv,noheader "
      "--query-gpu=index,name,memory.total,memory.free,driver_version 2>/dev/null";
  // NOLINTNEXTLINE(bugprone-command-processor,cert-env33-c): the command is a constant
  const std::unique_ptr<FILE, int (*)(FILE*)> output(::popen(kCommand, "r"), ::pclose);
  std::string rows;
  for (std::array<char, 1024> line{}; output && std::fgets(line.data(), line.size(), output.get());) {
    rows += fmt::format("  {}", line.data());
  }
  return rows.empty() ? "  no GPU reported\n" : rows;
}

// The files that were really loaded, whose names end in their versions.
std::string library_rows() {
  std::set<std::string> names;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    const std::string name = line.substr(line.rfind('/') + 1);
    if (name.starts_with("lib") && name.find(".so") != std::string::npos) names.insert(name);
  }
  std::string rows;
  std::string line;
  for (const std::string& name : names) {
    if (line.size() + name.size() > 100) rows += std::exchange(line, "") + "\n";
    line += "  " + name;
  }
  return rows + line + "\n";
}

// Proxies' and endpoints' URLs may hold a password before the host, or a key in the query.
std::string without_secrets(std::string_view upper_name, std::string value) {
  constexpr std::array kWords{"KEY"sv,  "TOKEN"sv,  "SECRET"sv,     "PASS"sv,
                              "AUTH"sv, "HEADER"sv, "CREDENTIAL"sv, "COOKIE"sv};
  if (std::ranges::any_of(kWords, [&](auto word) { return upper_name.find(word) != upper_name.npos; })) {
    return "***";
  }
  if (const size_t at = value.rfind('@'); at != std::string::npos) {
    const size_t scheme = value.find("://");
    const size_t begin = scheme < at ? scheme + 3 : 0;
    const bool is_in_query = value.find('?') < at;
    value.replace(begin, is_in_query ? std::string::npos : at - begin, "***");
  }
  const size_t query = value.find('?');
  return query == std::string::npos ? value : value.substr(0, query) + "?***";
}

std::string variable_rows() {
  constexpr std::array kPrefixes{"TENON_"sv,  "VLLM_"sv, "HF_"sv,   "HUGGING"sv, "OTEL_"sv,
                                 "OPENAI_"sv, "CUDA_"sv, "NCCL_"sv, "NVIDIA_"sv, "OMP_"sv,
                                 "MALLOC_"sv, "LD_"sv,   "SSL_"sv,  "CURL_"sv,   "XDG_CACHE_HOME"sv};
  std::set<std::string> rows;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string_view name = text.substr(0, text.find('='));
    std::string upper(name);
    std::ranges::transform(upper, upper.begin(), [](unsigned char c) { return std::toupper(c); });
    if (upper.ends_with("_PROXY") ||
        std::ranges::any_of(kPrefixes, [&](auto prefix) { return upper.starts_with(prefix); })) {
      const std::string value(text.substr(std::min(name.size() + 1, text.size())));
      rows.insert(fmt::format("  {}={}\n", name, without_secrets(upper, value)));
    }
  }
  return rows.empty() ? "  none\n" : fmt::format("{}", fmt::join(rows, ""));
}

}  // namespace

std::string collect_env() {
  // Before FFmpeg brings a hundred more.
  const std::string libraries = library_rows();
  return "Tenon\n" + row("version", version()) + row("commit", commit()) + row("compiler", kCompiler) +
         "\nSystem\n" + system_rows() + "\nCPU\n" + processor_rows() + "\nMemory\n" + memory_rows() +
         "\nGPUs\n" + gpu_rows() + "\nnvidia-smi\n" + nvidia_smi_rows() + "\nLibraries\n" + libraries +
         row("FFmpeg", describe_ffmpeg()) + "\nVariables\n" + variable_rows();
}

}  // namespace tenon::cli

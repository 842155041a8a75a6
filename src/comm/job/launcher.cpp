#include "comm/job/launcher.h"

#include <fcntl.h>
#include <sched.h>
#include <spawn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <functional>
#include <string>
#include <string_view>

namespace tenon::launcher {
namespace {

// A signal's handler has nowhere else to write.
struct Heard {
  std::atomic<bool> stop = false;
  std::atomic<int> warnings = 0;
  std::atomic<time_t> warned_at = 0;
};

Heard& heard() {
  static constinit Heard signals;
  return signals;
}

time_t seconds_now() {
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec;
}

void on_signal(int signal, siginfo_t* info, void* /*context*/) {
  if (signal != SIGCONT) {
    heard().stop = true;
  } else if (info->si_pid == ::getppid()) {
    heard().warned_at = seconds_now();
    ++heard().warnings;
  }
}

std::optional<int> number_in(const char* variable) {
  const char* value = std::getenv(variable);
  const std::string_view text = value != nullptr ? value : "";
  int number = 0;
  if (std::from_chars(text.begin(), text.end(), number).ec != std::errc()) return std::nullopt;
  return number;
}

bool is_set(const char* variable) { return std::getenv(variable) != nullptr; }

// How long mpirun pauses after SIGCONT, and again after SIGTERM.
int seconds_between_signals() { return number_in("OMPI_MCA_odls_base_sigkill_timeout").value_or(1); }

// Those that serve one job each. A script may lie between it and this process.
std::optional<pid_t> own_launcher() {
  constexpr std::array kNames{"(mpirun", "(mpiexec", "(orterun", "(orted", "(prterun", "(prted"};
  for (pid_t process = ::getppid(), parent = 0; process > 1; process = parent) {
    std::ifstream stat("/proc/" + std::to_string(process) + "/stat");
    std::string name;
    std::string ignored;
    if (!(stat >> ignored >> name >> ignored >> parent)) break;
    if (std::ranges::any_of(kNames, [&](const char* known) { return name.starts_with(known); }))
      return process;
  }
  return std::nullopt;
}

bool is_bound_by_default_of_version_4() {
  constexpr std::array kAsked{"OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_rmaps_base_mapping_policy",
                              "OMPI_MCA_hwloc_base_cpu_list",       "OMPI_MCA_hwloc_base_cpu_set",
                              "OMPI_MCA_rmaps_rank_file_path",      "OMPI_MCA_orte_rankfile"};
  return is_set("OMPI_MCA_orte_bound_at_launch") && std::ranges::none_of(kAsked, is_set);
}

// Open MPI 5 does not tell a process why it is bound, which leaves the launcher's own command line.
bool is_bound_by_default_of_version_5() {
  constexpr std::array kVariables{"PRTE_MCA_hwloc_default_binding_policy",
                                  "PRTE_MCA_rmaps_default_mapping_policy"};
  constexpr std::array kEndings{"-bind-to",  "-map-by",        "-cpu-set",      "-cpu-list",
                                "-rankfile", "binding_policy", "mapping_policy"};
  const std::optional<pid_t> launcher = is_set("PRTE_LAUNCHED") ? own_launcher() : std::nullopt;
  if (!launcher || std::ranges::any_of(kVariables, is_set)) return false;
  std::ifstream command("/proc/" + std::to_string(*launcher) + "/cmdline");
  for (std::string word; std::getline(command, word, '\0');) {
    const std::string name = word.substr(0, word.find('='));
    if (std::ranges::any_of(kEndings, [&](const char* ending) { return name.ends_with(ending); }))
      return false;
  }
  return true;
}

}  // namespace

std::optional<Seat> seat() {
  if (const auto processes = number_in("OMPI_COMM_WORLD_SIZE")) {
    return Seat{number_in("OMPI_COMM_WORLD_RANK").value_or(0), processes};
  }
  // A batch script has SLURM_NTASKS, and only a step has this.
  if (const auto processes = number_in("SLURM_STEP_NUM_TASKS")) {
    return Seat{number_in("SLURM_PROCID").value_or(0), processes};
  }
  if (const auto process = number_in("PMIX_RANK")) return Seat{*process, std::nullopt};
  return std::nullopt;
}

void undo_default_binding() {
  if (!is_bound_by_default_of_version_4() && !is_bound_by_default_of_version_5()) return;
  cpu_set_t processors;
  if (::sched_getaffinity(::getppid(), sizeof processors, &processors) == 0) {
    ::sched_setaffinity(0, sizeof processors, &processors);
  }
}

uint64_t processor_set() {
  cpu_set_t processors{};
  ::sched_getaffinity(0, sizeof processors, &processors);
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(&processors), sizeof processors});
}

void listen(bool for_stop) {
  struct sigaction action{};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  ::sigaction(SIGCONT, &action, nullptr);
  if (!for_stop) return;
  ::sigaction(SIGTERM, &action, nullptr);
  ::sigaction(SIGINT, &action, nullptr);
}

bool is_asked_to_stop() { return heard().stop; }

int warnings() { return heard().warnings; }

std::optional<int> seconds_to_drain() {
  if (warnings() == 0 || !is_set("OMPI_COMM_WORLD_SIZE")) return std::nullopt;
  const int pause = seconds_between_signals();
  if (seconds_now() - heard().warned_at > 2 * time_t{pause} + 1) return std::nullopt;
  return std::max(0, pause - 1);
}

void see_launcher_out(double seconds) {
  const std::optional<pid_t> launcher = is_set("OMPI_COMM_WORLD_SIZE") ? own_launcher() : std::nullopt;
  if (!launcher) return;
  // mpirun gives up waiting at the second SIGTERM.
  constexpr const char* kScript = R"(tenths=$1
for signal in TERM TERM KILL; do
  while [ $((tenths -= 1)) -ge 0 ]; do kill -0 "$0" || exit; sleep 0.1; done
  kill -$signal "$0"; tenths=5
done)";
  const double patience = seconds + 2 * seconds_between_signals() + 1;
  std::array<std::string, 5> words{"sh", "-c", kScript, std::to_string(*launcher),
                                   std::to_string(static_cast<int>(10 * patience))};
  std::array<char*, words.size() + 1> argv{};
  std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });

  // The launcher waits for this process's output to close, and signals its group.
  posix_spawn_file_actions_t files{};
  posix_spawnattr_t attributes{};
  ::posix_spawn_file_actions_init(&files);
  ::posix_spawnattr_init(&attributes);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    ::posix_spawn_file_actions_addopen(&files, stream, "/dev/null", O_RDWR, 0);
  }
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  ::posix_spawn(nullptr, "/bin/sh", &files, &attributes, argv.data(), environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&files);
}

}  // namespace tenon::launcher

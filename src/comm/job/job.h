#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "comm/job/links.h"

namespace tenon {

// This process's place among those that mpirun or srun started, and the watch that they keep on one another.
//
// When one dies, hangs or is cut off, the job fails: every process logs why, tells its listeners, and exits
// with 1 a moment later. When the first process destroys its Job, the others exit with 0.
class Job {
 public:
  // What a process says of its machine.
  struct Member {
    std::string host;
    uint64_t memory_bytes = 0;
    uint64_t available_bytes = 0;
    int cores = 1;
    uint64_t processor_set = 0;
  };

  // Takes the place of a registration, which ends when it is destroyed.
  using Lease = std::shared_ptr<void>;

  // Loads the plug-in and waits for the others, whose `version` must be the same. From then on, the first
  // process's timeout holds for all. Throws UsageError.
  Job(std::string_view version, double timeout_seconds);
  ~Job();
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  // What the destructor does, for a process that is about to exit without unwinding.
  void leave();

  // Null outside a job. MPI can be started only once, so a process has at most one.
  static Job* current();

  Links& links() const;
  int process() const { return links().process(); }
  bool is_first() const { return process() == 0; }
  const std::vector<Member>& members() const;

  // True only the first time.
  bool claim() { return !claimed_.exchange(true); }

  // How messages speak of a process. Once it is known, its `role` comes first, as in "ranks 2-3".
  std::string name_of(int process) const;
  void set_role(int process, std::string role);

  // While this is held, the process counts as hung if it stops moving and waits for no other.
  [[nodiscard]] Lease work();
  void moved();
  // Has each heartbeat carry what `report` gives. A change in it is a move.
  [[nodiscard]] Lease report(std::function<wire::Bytes()> report);
  wire::Bytes report_of(int process) const;

  // For trouble in this process that the others cannot go on from.
  [[noreturn]] void fail(std::string_view what);
  // Called on another thread, again and again from the failure until the exit.
  [[nodiscard]] Lease on_failure(std::function<void(const std::string& why)> listener);
  // Called on another thread, once, when another process has had SIGTERM or SIGINT.
  [[nodiscard]] Lease on_stop_request(std::function<void()> listener);

 private:
  class Core;
  std::unique_ptr<Core> core_;
  std::atomic<bool> claimed_ = false;
};

}  // namespace tenon

#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "engine/request.h"
#include "engine/stats.h"
#include "models/alignment.h"
#include "models/pooling.h"
#include "models/task.h"
#include "plan/options.h"
#include "plan/report.h"

namespace tenon {

// What requests must stay within.
struct EngineLimits {
  int vocab_size = 0;
  int max_model_len = 0;
  int max_logprobs = 0;
  bool priorities = false;   // whether a request may have a priority other than 0
  int input_vocab_size = 0;  // a prompt may hold ids that have no logit
  Task task = Task::kGenerate;

  std::optional<MediaSpec> media;  // empty for a text model
  int max_media_items = 0;         // images or clips in a prompt
  int max_videos = 0;
  uint64_t max_decoding_bytes = 0;
  std::optional<Pooling> pooling;  // under Task::kPool
  Alignment alignment;             // under Task::kTranscribe
};

// Either may be empty.
struct EngineHooks {
  // Called often, on the threads that load weights. What it throws ends the load.
  std::function<void(uint64_t done_bytes, uint64_t total_bytes)> on_loading;
  // Called on a replica's thread after each of its steps.
  std::function<void(int tokens)> on_step;
};

// What becomes of the requests that are under way when the engine goes to sleep.
enum class OpenWork { kAbort, kWait };

// A loaded model and the threads that run its replicas, on token ids. Every method may be called from any
// thread.
class Engine {
 public:
  // Plans memory, loads the model in `folder` and starts. Throws ModelError or UsageError.
  Engine(const std::filesystem::path& folder, const EngineOptions& options, const EngineHooks& hooks = {});
  // Requests still unfinished get kAbort.
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  const EngineLimits& limits() const;

  // Reads and checks the LoRA adapter that peft saved in `folder`, on the caller's thread. It lasts as long
  // as anything refers to it. Throws ModelError, or UsageError if the options leave no room for it.
  std::shared_ptr<const Adapter> load_adapter(const std::filesystem::path& folder);

  // Takes all of the requests, to be scheduled together, or throws RequestError and takes none.
  std::vector<RequestId> submit(std::vector<Request> requests);

  // The request ends with kAbort once the current step is over. An id that has finished is ignored.
  void cancel(RequestId id);

  // Lets the paused requests go on whose `may_resume` agrees. It never waits for a sink.
  void resume();

  // Later requests reuse nothing that earlier ones computed.
  void reset_prefix_cache();

  // The next three block, one at a time. New requests wait meanwhile, and until the engine wakes. They throw
  // UsageError if the ranks are in several processes.
  // With `unloads`, the weights, caches and arenas are freed.
  void sleep(OpenWork open_work, bool unloads);
  // If memory cannot be had, it throws and sleeps on. If the weights' files have been written to, it wakes
  // without weights, and requests end with kError until reload_weights().
  void wake_up();
  // Open requests finish on the old weights. An empty `folder` stands for the model's own. Throws ModelError:
  // the old weights then stay if a name or a shape was at fault, and otherwise there are none.
  void reload_weights(const std::filesystem::path& folder);

  // Of all the replicas together, and of each.
  EngineStats stats() const;
  std::vector<EngineStats> replica_stats() const;

  // False once a replica has failed, and while one is stalled; all of its requests then end with kError.
  bool healthy() const;
  // Whether it has work and has finished no op for --stall-timeout. Destroying it would then block.
  bool stalled() const;

  // The plan that was allocated, and the instruction set that runs it.
  const PlanReport& plan() const;
  std::string_view kernels() const;

 private:
  class Core;
  std::unique_ptr<Core> core_;
};

}  // namespace tenon

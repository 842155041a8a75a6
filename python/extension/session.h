#pragma once

#include <sys/types.h>

#include <atomic>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string>
#include <unordered_set>

#include "frontend/frontend.h"
#include "frontend/launch/model_folders.h"
#include "frontend/telemetry/stats_logger.h"

namespace tenon::python {

class Job;

class EngineError : public Error {
 public:
  using Error::Error;
};

// Has malloc return to the system what has been freed.
void return_free_memory();

// A front end that Python may close at any moment, whatever still refers to it. Any thread may use it.
class Session {
 public:
  // Keeps the session open for a moment. Throws EngineError if it is closed, or if this process is a fork.
  class Use {
   public:
    explicit Use(Session& session);
    const Frontend& frontend() const { return *frontend_; }

   private:
    std::shared_lock<std::shared_mutex> lock_;
    const Frontend* frontend_;
  };

  Session(const ModelFolders& found, EngineHooks hooks);
  ~Session() { close(); }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  // Ends every job, and returns the model's memory.
  void close();
  bool healthy();

  // The model's limits, and the load at this moment.
  std::map<std::string, int64_t> facts();
  // A JSON object of the values that a request gets if it gives none.
  std::string default_sampling();
  std::vector<TokenId> end_tokens();

  // A request names an adapter by its `key`, as its `model`. Loading throws RequestError.
  void load_adapter(const std::string& key, const std::string& path);
  void unload_adapter(const std::string& key);

  // See SleepControl and Engine.
  void sleep(int level, const std::string& mode);
  bool wake_up(const std::vector<std::string>& tags);
  void reload_weights(const std::string& folder);
  void reset_prefix_cache();

  // In Prometheus's text format.
  std::string metrics();

  const std::filesystem::path& tokenizer_folder() const { return tokenizer_folder_; }
  // `text` in place of the model's template. Throws RequestError.
  ChatTemplate compile_template(const std::string& text);

 private:
  friend class Job;

  // Threads do not survive a fork, and the locks that they held stay locked.
  bool is_forked() const;

  const pid_t process_;
  const std::filesystem::path tokenizer_folder_;
  const int64_t max_num_seqs_;  // of all the replicas
  const bool reports_logits_;

  std::atomic<bool> closing_ = false;  // so that a stream of users cannot keep close() waiting
  std::shared_mutex lifetime_;
  std::unique_ptr<const Frontend> frontend_;
  std::unique_ptr<StatsLogger> stats_logger_;

  std::mutex mutex_;
  std::unordered_set<Job*> jobs_;
  std::string last_template_text_;
  std::optional<ChatTemplate> last_template_;
};

}  // namespace tenon::python

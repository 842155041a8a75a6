#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "extension/attachment.h"
#include "extension/inbox.h"
#include "extension/session.h"
#include "frontend/choice.h"

namespace tenon::python {

// What one choice has gained.
struct Part {
  // Each token's id, log-probability, rank and text. The one that stands at the position is first.
  using Position = std::vector<std::tuple<TokenId, float, int, std::optional<std::string>>>;

  int index = 0;
  std::string text;
  std::vector<TokenId> tokens;
  std::vector<Position> logprobs;
  std::vector<Position> prompt_logprobs;
  int cached_tokens = 0;
  std::optional<std::string> finish_reason;
  StopReason stop_reason;
  std::vector<float> pooled;  // of a prompt or a pair that is pooled, whose ids are then in `tokens`
};

// One prompt from Python, or several to pool, on its way through the engine. `ticket` is posted to the inbox
// whenever start() or take() is worth calling again. Any thread may use it. The methods throw RequestError or
// EngineError.
class Job {
 public:
  Job(std::shared_ptr<Session> session, std::shared_ptr<Inbox> inbox, int64_t ticket, const std::string& body,
      std::vector<Attachment> attachments, bool streams);
  ~Job();
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  // Throws what start() would, short of fetching anything. It takes no room from other jobs.
  void check();

  // False while it waits for downloads, a grammar or room in the host pool, and once it is closed.
  bool start();

  // Once started: the prompt's ids, and the text of a conversation. It gives them only once.
  std::pair<std::vector<TokenId>, std::optional<std::string>> take_prompt();

  std::vector<Part> take();

  // Cancels what is left.
  void close();

 private:
  friend class Session;
  struct Work;

  // For a session that is closing, and so has no other user.
  void interrupt();
  std::function<void()> waker() const;

  const std::shared_ptr<Session> session_;
  const std::shared_ptr<Inbox> inbox_;
  const int64_t ticket_;
  const bool streams_;

  std::mutex mutex_;
  std::unique_ptr<Work> work_;  // null once closed
  std::pair<std::vector<TokenId>, std::optional<std::string>> prompt_;
};

}  // namespace tenon::python

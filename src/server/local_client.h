#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>
#include "frontend/host_pool.h"
#include "server/http.h"

namespace tenon {

// Posts JSON to the routes from inside the process, with no socket between. One thread uses it. Destroying it
// cancels the calls that are open.
class LocalClient {
 public:
  struct Reply {
    HttpResponse response;  // whole
    std::string request_id;
    TokenCounts tokens;
  };
  using Receiver = std::function<void(const Reply& reply)>;

  LocalClient(const HttpHandler& routes, HostPool& pool) : routes_(routes), pool_(pool) {}

  // `receive` is called once, from this function or from advance().
  void post(std::string path, std::string body, Receiver receive);
  // Attends to the calls that can go on, waiting up to `patience` for one.
  void advance(std::chrono::milliseconds patience);

  size_t open_calls() const { return calls_.size(); }
  // Whether calls that the engine has yet to take hold as many bytes as they should.
  bool is_backed_up() const { return waiting_bytes_ > pool_.input_capacity() / 4; }

 private:
  struct Call {
    std::optional<HttpRequest> request;  // until a route has answered it
    std::unique_ptr<PendingResponse> pending;
    std::optional<HttpResponse> response;  // what has been read of it
    std::string request_id;
    Receiver receive;
  };
  // Wakers share it, since one may be called after its call has ended.
  struct Inbox {
    std::mutex mutex;
    std::condition_variable changed;
    std::vector<uint64_t> woken;
  };

  void attend(uint64_t number);
  void dispatch(Call& call);

  const HttpHandler& routes_;
  HostPool& pool_;
  const std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
  std::map<uint64_t, Call> calls_;
  uint64_t next_number_ = 0;
  uint64_t waiting_bytes_ = 0;
};

}  // namespace tenon

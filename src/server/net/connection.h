#pragma once

#include <memory>
#include <optional>
#include <string>

#include "server/net/http_syntax.h"
#include "server/net/patience.h"
#include "server/net/site.h"
#include "server/net/stream.h"
#include "server/request_log.h"

namespace tenon::net {

enum class Ending { kComplete, kClientLeft, kTooSlow, kByServer };

// One client. Unless its body waits for room, its socket is always watched: that is how we learn at once that
// the client has left. Whoever calls a method must hold a reference to it.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Site& site, int socket, bool spare);

  void start();
  // Has its open request, if it has one, come to an end soon.
  void interrupt();
  void close(Ending ending);

  bool is_spare() const { return spare_; }
  // The end of time while it has an open request.
  Clock::time_point idle_since() const { return record_ ? Clock::time_point::max() : idle_since_; }

 private:
  enum class Phase { kHead, kBody, kAnswering, kLingering, kClosed };

  Task bound(void (Connection::*method)());
  void advance();

  void receive();
  bool has_room_for_body() const;
  bool is_room_coming();
  void take_input(std::string_view bytes);

  void expect_request();
  void parse();
  void begin_request();
  std::optional<HttpResponse> screen();
  bool find_room();
  void answer_early(const HttpResponse& response);

  void dispatch();
  void resume_request();
  void handle();
  void take_answer();
  void pump();

  void send(const HttpResponse& piece);
  void flush();
  void end_response();
  void end_record(Ending ending);

  size_t base_bytes() const;
  size_t allowance() const;
  bool count_memory();
  void forget_request();
  void watch_client();

  Site& site_;
  Stream stream_;
  Timer timer_;
  std::optional<InputLease> lease_;  // once there is a pool
  bool spare_;
  bool exempt_;
  Phase phase_ = Phase::kHead;
  Patience patience_;
  Clock::time_point idle_since_;
  bool busy_ = false;  // a write or a worker's job is under way
  bool lent_ = false;  // a worker is using request_ and answer_

  std::string input_;
  std::optional<RequestParser> parser_;
  std::optional<HttpRequest> request_;  // not yet answered
  size_t request_bytes_ = 0;
  std::optional<RequestRecord> record_;

  std::optional<Answer> answer_;
  // It lasts until its last piece has been written, since its lease counts that.
  std::unique_ptr<PendingResponse> pending_;
  bool complete_ = false;  // whether that piece has been made
  ResponseFramer framer_;
  bool is_anthropic_ = false;  // whether the request's errors take that API's form
  std::string output_;
  size_t written_ = 0;
};

}  // namespace tenon::net

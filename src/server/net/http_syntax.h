#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "server/http.h"

// The bytes of HTTP/1.1, in and out.
namespace tenon::net {

// Reads one request, and pauses between its head and its body.
class RequestParser {
 public:
  struct Fault {
    int status = 0;
    std::string message;
  };

  RequestParser();
  ~RequestParser();

  // Takes what it can from the front of `input`. False if it needs more, or has found a fault.
  bool consume(std::string& input, uint64_t max_body_bytes);
  // A body that is too long for the limit is a fault as soon as the head says so.
  const std::optional<Fault>& fault() const;
  bool has_head() const;
  bool done() const;

  // Each is empty if the request lacks it.
  std::string_view method() const;
  std::string_view path() const;  // without the query
  std::string_view query() const;
  std::string_view header(std::string_view name) const;

  bool is_http_1_1() const;
  bool wants_keep_alive() const;
  bool expects_continue() const;

  // The memory that the request takes now, and what it will take if it keeps to its Content-Length.
  uint64_t held_bytes() const;
  std::optional<uint64_t> promised_bytes() const;

  std::string take_body();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Turns the pieces of one response into bytes.
struct ResponseFramer {
  std::string frame(const HttpResponse& piece);

  // These are read with the first piece, which may turn `keep_alive` off.
  HttpHeaders headers;  // besides the piece's own
  bool keep_alive = false;
  bool can_chunk = false;
  bool head_only = false;

  bool begun = false;
  bool chunked = false;
};

}  // namespace tenon::net

#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "flags/options.h"
#include "frontend/admission.h"

// HTTP/1.1 with nothing of the API in it, and nothing of Boost in this header.
namespace tenon {

constexpr std::string_view kShuttingDown = "The server is shutting down";

using HttpHeaders = std::vector<std::pair<std::string, std::string>>;

struct HttpRequest {
  std::string method;  // HEAD arrives as GET
  std::string path;    // without --root-path or the query
  std::string query;
  std::string request_id;  // its X-Request-Id, or else one made for it
  bool id_is_clients = false;
  std::string trace_parent;
  std::string content_type;
  std::optional<size_t> api_key;  // which of the server's keys it has; 0 if the server has none
  std::string body;
  // Its lease is for all that is made from the request. The connection counts the request itself. Its waker,
  // which any thread may call while the server exists, also has a PendingResponse polled again.
  std::unique_ptr<Admission> admission;
};

struct TokenCounts {
  size_t prompt = 0;
  size_t completion = 0;
};

// A response, or a piece of one. Of the pieces after the first, only `body` and `complete` count.
struct HttpResponse {
  int status = 200;
  std::string body;
  std::string_view content_type = "application/json";
  HttpHeaders headers;
  bool complete = true;
};

// A response that is produced over time. The connection reads the next piece only when the client has taken
// the last, so a slow client gets fewer and larger writes. It is destroyed as soon as the client leaves.
class PendingResponse {
 public:
  virtual ~PendingResponse() = default;

  // Whether there is something to read. Both run on the network thread, so a piece must be quick to make.
  virtual bool poll() = 0;
  virtual HttpResponse read() = 0;
  // The server is stopping: come to an end soon.
  virtual void cancel() = 0;
  // Those written so far, if it generates any.
  virtual std::optional<TokenCounts> tokens() const { return std::nullopt; }
};

// The request is to be handled again once its admission is not waiting.
struct Postponed {};

using Answer = std::variant<HttpResponse, std::unique_ptr<PendingResponse>, Postponed>;

class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  // Runs on a worker if the request has a body, and otherwise on the network thread. It does not throw.
  virtual Answer handle(const HttpRequest& request) const = 0;
};

// One thread calls run(), and any other may call the rest.
class HttpServer {
 public:
  enum class Exit { kDone, kWhileLoading };

  // Listens, and takes over SIGINT and SIGTERM. Throws UsageError.
  explicit HttpServer(const ServerOptions& options);
  ~HttpServer();
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;

  std::string url() const;
  // Who can connect, in a few words.
  const std::string& reach() const;

  // Answers, with 503 until open(). After a signal it lets open requests finish, and returns. No
  // PendingResponse or lease is then left.
  Exit run();

  // The first two must last until run() returns. `on_ready` is called on its thread.
  void open(const HttpHandler& handler, HostPool& pool, uint64_t max_body_bytes,
            std::function<void()> on_ready);

  // Has run() drop every connection and return.
  void abandon();

 private:
  class Core;
  std::unique_ptr<Core> core_;
};

}  // namespace tenon

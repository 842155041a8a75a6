#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "frontend/options.h"

// HTTP/1.1 with nothing of the API in it, and nothing of Boost in this header.
namespace tenon {

struct HttpRequest {
  std::string method;  // HEAD arrives as GET
  std::string path;    // without the query
  std::string request_id;
  std::string body;
};

// A response, or a piece of one. Of the pieces after the first, only `body` and `complete` count.
struct HttpResponse {
  int status = 200;
  std::string body;
  std::string_view content_type = "application/json";
  std::string_view allow;
  bool complete = true;
};

// A response that is produced over time. The connection reads the next piece only when the client has taken
// the last, so a slow client gets fewer and larger writes. It is destroyed as soon as the client leaves.
class PendingResponse {
 public:
  enum class Ready { kNothing, kLittle, kMuch };

  virtual ~PendingResponse() = default;

  // With kMuch, read() runs on a worker so that other connections need not wait for it.
  virtual Ready poll() = 0;
  virtual HttpResponse read() = 0;
  // The server is stopping: come to an end soon.
  virtual void cancel() = 0;
};

using Answer = std::variant<HttpResponse, std::unique_ptr<PendingResponse>>;

// Tells a connection to poll its PendingResponse again. Any thread may call it while the server exists.
using Waker = std::function<void()>;

class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  // Runs on a worker if the request has a body, and otherwise on the network thread. It does not throw.
  virtual Answer handle(const HttpRequest& request, Waker wake) const = 0;
  // The response for a request that was not well-formed HTTP, or was too large.
  virtual HttpResponse refusal(int status, std::string_view message) const = 0;
};

class HttpServer {
 public:
  // Listens at once; connections wait until run(). Throws UsageError.
  explicit HttpServer(const ServerOptions& options);
  ~HttpServer();
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;

  std::string address() const;
  std::string url() const;
  bool is_loopback() const;

  // Calls `on_ready` and then serves, on this thread, until SIGINT or SIGTERM. When it returns, no
  // PendingResponse is left.
  void run(const HttpHandler& handler, const std::function<void()>& on_ready);

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace tenon

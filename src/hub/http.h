#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "http_client/curl.h"

namespace tenon::hub {

// No complete reply arrived. The message is the reason alone, such as "Couldn't connect to server".
class NetworkError : public Error {
 public:
  NetworkError(std::string_view reason, bool transient) : Error("{}", reason), transient_(transient) {}

  // Whether trying again could help.
  bool transient() const { return transient_; }

 private:
  bool transient_;
};

struct HttpRequest {
  std::string url;
  // Goes to the URL's own scheme, host and port, and to no other that a redirect names.
  std::string bearer_token;
  std::optional<std::string> json_body;  // makes it a POST
  uint64_t first_byte = 0;
  // Zero is no limit.
  std::chrono::milliseconds total_timeout{};
  std::chrono::milliseconds silence_timeout{};
  bool bypass_proxy = false;
  // Called at least once a second. What it throws ends the transfer and reaches the caller.
  std::function<void()> on_tick;
};

struct HttpResponse {
  long status = 0;
  std::map<std::string, std::string> headers;  // names in lower case
  std::string body;

  bool ok() const { return status >= 200 && status < 300; }
  // Empty if there is none.
  std::string header(const std::string& name) const;
};

// Takes a successful reply's body piece by piece. What it throws ends the transfer and reaches the caller.
using BodySink = std::function<void(const HttpResponse& head, std::string_view piece)>;

// Follows redirects, keeps connections open, and honours the proxy and certificate variables.
class HttpClient {
 public:
  // Returns a reply of any status, or throws NetworkError.
  HttpResponse send(const HttpRequest& request, const BodySink& sink = {});

 private:
  CurlHandle handle_;
};

}  // namespace tenon::hub

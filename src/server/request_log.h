#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include "server/http.h"

namespace tenon {

std::string random_id();

// How logs and traces name the request.
std::string label_of(const HttpRequest& request);

// One request's line in the log. It holds nothing of the body, the query or the other headers.
class RequestRecord {
 public:
  RequestRecord(std::string_view method, const HttpRequest& request);

  // `ending` says why the response was not sent whole, if it was not.
  void write(std::string_view ending) const;

  int status = 0;
  std::optional<TokenCounts> tokens;

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::string method_;
  std::string path_;
  std::string id_;
};

}  // namespace tenon

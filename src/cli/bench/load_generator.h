#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>
#include "cli/bench/exchange.h"
#include "http_client/curl.h"

namespace tenon::cli {

struct Target {
  std::string url;
  std::vector<std::string> headers;  // "Name: value"
  bool insecure = false;             // any certificate will do

  // `list` must last as long as the handle is in use.
  void aim(CurlHandle& handle, const CurlHeaders& list) const;
  CurlHeaders header_list() const;
};

// Posts each request when it is due and fewer than `most_open` are open, on this thread alone, and returns
// the seconds that all of them took. `on_end` is told how many have ended.
double generate_load(const Target& target, std::span<Exchange> exchanges, size_t most_open,
                     const std::function<void(size_t)>& on_end);

}  // namespace tenon::cli

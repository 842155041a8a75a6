#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "frontend/host_pool.h"

namespace tenon {

class Fetcher;

// The files that one request names by http(s) URLs. They count as the pool's input, like its body.
// Destroying this cancels what has not arrived.
class Downloads {
 public:
  // `wake` is called on the fetcher's thread once finished() is true.
  Downloads(Fetcher& fetcher, HostPool& pool, std::vector<std::string> urls, std::function<void()> wake);
  ~Downloads();
  Downloads(const Downloads&) = delete;
  Downloads& operator=(const Downloads&) = delete;

  bool finished() const;

  // Once finished: the URL that failed, if one did. file() then throws its MediaError or PoolIsFull.
  std::optional<size_t> failed_url() const;
  std::shared_ptr<const std::string> file(size_t url) const;

 private:
  class Client;
  std::shared_ptr<Client> client_;
};

}  // namespace tenon

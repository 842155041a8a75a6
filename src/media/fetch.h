#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <memory>
#include <string>
#include <vector>

namespace tenon {

struct FetchRules {
  // If there are any, only these hosts are contacted, at whatever address. If not, any host at a public one.
  std::vector<std::string> allowed_hosts;
  std::chrono::seconds timeout{};  // for each URL, redirects included
  uint64_t max_bytes = 0;          // of each file
};

// Whoever has asked for some files. Its methods run on the fetcher's thread, so they must be quick.
class FetchClient {
 public:
  virtual ~FetchClient() = default;

  // Once this is false, its transfers are dropped without a word.
  virtual bool still_wanted() const = 0;
  // Whether its transfers may together hold this much. If not, they pause with their clocks stopped, and ask
  // again shortly. `oldest` says that no client is ahead of it. Throwing fails the fetch.
  virtual bool may_hold(uint64_t bytes, bool oldest) = 0;

  // One of these comes last. The first failure ends the other transfers.
  virtual void receive(std::vector<std::string> files) = 0;
  virtual void fail(size_t url, std::exception_ptr why) = 0;
};

// Fetches http and https URLs that strangers have named, all at once, on one thread of its own.
class Fetcher {
 public:
  explicit Fetcher(FetchRules rules);
  ~Fetcher();
  Fetcher(const Fetcher&) = delete;
  Fetcher& operator=(const Fetcher&) = delete;

  // Throws MediaError if the URL alone shows that it would be refused. No message quotes more than its host.
  void check(const std::string& url) const;

  // Any thread may call this.
  void start(std::vector<std::string> urls, std::shared_ptr<FetchClient> client);

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace tenon

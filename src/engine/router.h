#pragma once

#include <atomic>
#include <memory>
#include <unordered_set>
#include <vector>
#include "engine/request.h"

namespace tenon {

// Sends each request to the replica where it would be done soonest: the one with the least work, counting
// what that replica would have to compute of the request's own prompt. It decides speed, and never output.
// One thread at a time uses it.
class Router {
 public:
  // Each replica's prefix cache holds about `cached_tokens`. With Whisper, encoding a window is the work
  // of `window_tokens`, and the window is all that a prompt is routed by.
  Router(int replicas, int64_t cached_tokens, int window_tokens);

  // Wraps the request's sink, so that its work counts until it is done.
  int route(Request& request);
  void forget_prefixes();

 private:
  // Hashes of the beginnings of the prompts that a replica has had lately. The older half goes at once.
  class Prefixes {
   public:
    explicit Prefixes(size_t capacity) : half_(capacity / 2) {}
    bool contains(uint64_t hash) const { return newer_.contains(hash) || older_.contains(hash); }
    void add(uint64_t hash);
    void clear() { *this = Prefixes(2 * half_); }

   private:
    size_t half_;
    std::unordered_set<uint64_t> newer_;
    std::unordered_set<uint64_t> older_;
  };

  struct Destination {
    Prefixes prefixes;
    std::shared_ptr<std::atomic<int64_t>> work;  // in tokens; sinks hold it too
  };

  std::vector<Destination> replicas_;
  int window_tokens_;
  int next_ = 0;  // wins a tie, so that an idle engine fills every cache
};

}  // namespace tenon

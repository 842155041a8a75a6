#include "engine/router.h"

#include <algorithm>
#include <ranges>
#include "base/random.h"
#include "engine/adapter.h"

namespace tenon {
namespace {

// A shorter match saves too little to route by.
constexpr int kChunkTokens = 64;
// The most that a replica's prefixes may take is part of the plan: about 5 MiB.
constexpr int64_t kMostChunks = 1 << 17;
// A reply's length is not known, so it counts as a usual one.
constexpr int kUsualReplyTokens = 256;

uint64_t chain(uint64_t previous, std::string_view bytes) {
  return random_at(previous, std::hash<std::string_view>()(bytes));
}

// Of each whole chunk with all that comes before it, and of what else the prefix cache tells apart.
std::vector<uint64_t> prefix_hashes(const Request& request) {
  uint64_t hash = chain(0, request.cache_salt);
  if (request.adapter) hash = chain(hash, bytes_of(request.adapter->digest()));
  std::vector<uint64_t> hashes;
  auto media = request.media.begin();
  for (int end = kChunkTokens; end <= std::ssize(request.prompt); end += kChunkTokens) {
    for (; media != request.media.end() && (media->positions.empty() || media->positions.front() < end);
         ++media)
      hash = chain(hash, bytes_of(media->item->digest));
    hash = chain(hash, {reinterpret_cast<const char*>(&request.prompt[end - kChunkTokens]),
                        sizeof(TokenId) * kChunkTokens});
    hashes.push_back(hash);
  }
  return hashes;
}

// A request's part of a replica's work.
class Claim {
 public:
  Claim(std::shared_ptr<std::atomic<int64_t>> work, int64_t tokens) : work_(std::move(work)) { set(tokens); }
  ~Claim() { set(0); }
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;

  void set(int64_t tokens) { *work_ += tokens - std::exchange(tokens_, tokens); }

 private:
  std::shared_ptr<std::atomic<int64_t>> work_;
  int64_t tokens_ = 0;
};

}  // namespace

void Router::Prefixes::add(uint64_t hash) {
  if (half_ == 0) return;
  if (newer_.size() == half_) older_ = std::exchange(newer_, {});
  newer_.insert(hash);
}

Router::Router(int replicas, int64_t cached_tokens, int window_tokens) : window_tokens_(window_tokens) {
  const auto chunks = static_cast<size_t>(std::min(cached_tokens / kChunkTokens, kMostChunks));
  for (int replica = 0; replica < replicas; ++replica)
    replicas_.push_back({Prefixes(chunks), std::make_shared<std::atomic<int64_t>>()});
}

int Router::route(Request& request) {
  const auto count = static_cast<int>(replicas_.size());
  if (count == 1) return 0;
  const std::vector<uint64_t> hashes =
      window_tokens_ > 0 ? std::vector{chain(0, bytes_of(request.media.front().item->digest))}
                         : prefix_hashes(request);
  const auto uncached_on = [&](const Destination& replica) {
    const auto missed =
        std::ranges::find_if_not(hashes, [&](uint64_t hash) { return replica.prefixes.contains(hash); });
    if (window_tokens_ > 0) return std::ssize(request.prompt) + (missed == hashes.end() ? 0 : window_tokens_);
    return std::ssize(request.prompt) - kChunkTokens * (missed - hashes.begin());
  };
  const int turn = std::ranges::min(std::views::iota(next_, next_ + count), {}, [&](int index) {
    const Destination& replica = replicas_[index % count];
    return *replica.work + uncached_on(replica);
  });
  next_ = (turn + 1) % count;

  Destination& chosen = replicas_[turn % count];
  const int reply = request.pooling ? 0 : std::min(request.params.max_tokens, kUsualReplyTokens);
  const auto claim = std::make_shared<Claim>(chosen.work, uncached_on(chosen) + reply);
  request.sink = [claim, reply, sink = std::move(request.sink)](RequestUpdate&& update) {
    claim->set(update.finish ? 0 : reply);
    return sink(std::move(update));
  };
  for (const uint64_t hash : hashes) chosen.prefixes.add(hash);
  return turn % count;
}

void Router::forget_prefixes() {
  for (Destination& replica : replicas_) replica.prefixes.clear();
}

}  // namespace tenon

#include "frontend/prompt/downloads.h"

#include <atomic>
#include <chrono>

#include "base/bytes.h"
#include "media/fetch.h"
#include "media/item.h"

namespace tenon {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kPatience = std::chrono::seconds(10);

}  // namespace

class Downloads::Client final : public FetchClient {
 public:
  Client(HostPool& pool, std::function<void()> wake) : pool_(pool), lease_(pool), wake_(std::move(wake)) {}

  bool still_wanted() const override { return wanted; }

  // Only the oldest request may use the second half of the room. Otherwise many could each hold a part of
  // their files, and none finish.
  bool may_hold(uint64_t bytes, bool oldest) override {
    const uint64_t capacity = pool_.input_capacity();
    if (bytes > capacity) {
      throw MediaError(
          "the request's files take more than the {} that the host pool has for input. Send less, or start "
          "the server with a larger --host-pool-bytes",
          format_bytes(capacity));
    }
    if (!oldest) return lease_.fits(bytes + capacity / 2) && lease_.resize(bytes);
    const bool granted = lease_.resize(bytes);
    // Requests that wait for work are sure to give up their input. Any others may be waiting for ours.
    if (granted || pool_.usage().waiting > 0) {
      stuck_since_.reset();
    } else if (!stuck_since_) {
      stuck_since_ = Clock::now();
    } else if (Clock::now() - *stuck_since_ > kPatience) {
      throw PoolIsFull("Other requests have filled the host pool's room for fetched media. Try again later");
    }
    return granted;
  }

  void receive(std::vector<std::string> arrived) override {
    uint64_t bytes = 0;
    for (std::string& file : arrived) {
      bytes += files.emplace_back(std::make_shared<const std::string>(std::move(file)))->size();
    }
    finish(bytes);
  }

  void fail(size_t url, std::exception_ptr why) override {
    failed_url = url;
    failure = std::move(why);
    finish(0);
  }

 private:
  void finish(uint64_t held) {
    lease_.resize(held);
    finished = true;
    wake_();
  }

  HostPool& pool_;
  InputLease lease_;
  const std::function<void()> wake_;
  std::optional<Clock::time_point> stuck_since_;

 public:
  std::atomic<bool> wanted = true;
  std::atomic<bool> finished = false;  // it publishes the rest
  std::vector<std::shared_ptr<const std::string>> files;
  std::optional<size_t> failed_url;
  std::exception_ptr failure;
};

Downloads::Downloads(Fetcher& fetcher, HostPool& pool, std::vector<std::string> urls,
                     std::function<void()> wake)
    : client_(std::make_shared<Client>(pool, std::move(wake))) {
  fetcher.start(std::move(urls), client_);
}

Downloads::~Downloads() { client_->wanted = false; }

bool Downloads::finished() const { return client_->finished; }

std::optional<size_t> Downloads::failed_url() const { return client_->failed_url; }

std::shared_ptr<const std::string> Downloads::file(size_t url) const {
  if (client_->failure) std::rethrow_exception(client_->failure);
  return client_->files.at(url);
}

}  // namespace tenon

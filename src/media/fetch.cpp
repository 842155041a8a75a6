#include "media/fetch.h"

#include <algorithm>
#include <list>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "media/fetch_transfer.h"

namespace tenon {
namespace {

// How soon a client that has left, a time-out or freed memory is noticed.
constexpr int kTendingMilliseconds = 10;
constexpr int kIdleMilliseconds = 60'000;
constexpr long kKeptConnections = 16;

// One client's transfers.
class Job {
 public:
  Job(CURLM* multi, const FetchRules& rules, std::vector<std::string> urls,
      std::shared_ptr<FetchClient> client)
      : client_(std::move(client)) {
    for (std::string& url : urls) {
      transfers_.emplace_back(multi, rules, std::move(url), [this](uint64_t bytes) {
        if (!client_->may_hold(held_ + bytes, oldest_)) return false;
        held_ += bytes;
        return true;
      });
    }
  }
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  // False once it is over.
  bool tend(bool oldest) {
    if (!client_->still_wanted()) return false;
    oldest_ = oldest;
    size_t index = 0;
    try {
      for (Transfer& transfer : transfers_) {
        transfer.tend();
        ++index;
      }
    } catch (const std::exception&) {
      transfers_.clear();
      client_->fail(index, std::current_exception());
      return false;
    }
    if (!std::ranges::all_of(transfers_, &Transfer::complete)) return true;
    std::vector<std::string> files;
    for (Transfer& transfer : transfers_) files.push_back(transfer.take_file());
    transfers_.clear();
    client_->receive(std::move(files));
    return false;
  }

 private:
  std::shared_ptr<FetchClient> client_;  // first, since it counts what the transfers hold
  std::list<Transfer> transfers_;
  uint64_t held_ = 0;
  bool oldest_ = false;
};

CURLM* open_multi() {
  CURLM* multi = curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK ? curl_multi_init() : nullptr;
  if (multi == nullptr) throw Error("libcurl cannot be initialised");
  curl_multi_setopt(multi, CURLMOPT_MAXCONNECTS, kKeptConnections);
  return multi;
}

}  // namespace

class Fetcher::Loop {
 public:
  explicit Loop(FetchRules rules) : rules_(std::move(rules)) {}

  const FetchRules& rules() const { return rules_; }

  void add(std::vector<std::string> urls, std::shared_ptr<FetchClient> client) {
    const std::scoped_lock lock(mutex_);
    arrived_.emplace_back(multi_.get(), rules_, std::move(urls), std::move(client));
    curl_multi_wakeup(multi_.get());
  }

 private:
  void run(const std::stop_token& stop) {
    const std::stop_callback wake(stop, [this] { curl_multi_wakeup(multi_.get()); });
    for (std::list<Job> jobs; !stop.stop_requested();) {
      {
        const std::scoped_lock lock(mutex_);
        jobs.splice(jobs.end(), arrived_);
      }
      int count = 0;
      curl_multi_perform(multi_.get(), &count);
      while (const CURLMsg* message = curl_multi_info_read(multi_.get(), &count)) {
        if (message->msg == CURLMSG_DONE)
          Transfer::of(message->easy_handle).end_request(message->data.result);
      }
      for (auto job = jobs.begin(); job != jobs.end();) {
        job = job->tend(job == jobs.begin()) ? std::next(job) : jobs.erase(job);
      }
      curl_multi_poll(multi_.get(), nullptr, 0, jobs.empty() ? kIdleMilliseconds : kTendingMilliseconds,
                      nullptr);
    }
  }

  const FetchRules rules_;
  const std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi_{open_multi(), curl_multi_cleanup};
  std::mutex mutex_;
  std::list<Job> arrived_;
  std::jthread thread_{[this](const std::stop_token& stop) { run(stop); }};
};

Fetcher::Fetcher(FetchRules rules) : loop_(std::make_unique<Loop>(std::move(rules))) {}

Fetcher::~Fetcher() = default;

void Fetcher::check(const std::string& url) const { const CheckedUrl checked(url, loop_->rules()); }

void Fetcher::start(std::vector<std::string> urls, std::shared_ptr<FetchClient> client) {
  loop_->add(std::move(urls), std::move(client));
}

}  // namespace tenon

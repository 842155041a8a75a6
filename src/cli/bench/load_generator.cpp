#include "cli/bench/load_generator.h"

#include <sys/epoll.h>
#include <unistd.h>
#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <map>
#include "base/descriptors.h"
#include "base/error.h"
#include "hub/names.h"

namespace tenon::cli {
namespace {

constexpr long kLongestRequestSeconds = 6L * 60 * 60;
constexpr double kNever = std::numeric_limits<double>::infinity();

// With libcurl's socket interface, the work for a chunk does not grow with the number of open streams.
class LoadGenerator {
 public:
  explicit LoadGenerator(const Target& target) : target_(target), headers_(target.header_list()) {
    if (!multi_ || epoll_ < 0) throw Error("libcurl cannot be initialised");
    curl_multi_setopt(multi_.get(), CURLMOPT_SOCKETFUNCTION, &on_socket);
    curl_multi_setopt(multi_.get(), CURLMOPT_SOCKETDATA, this);
    curl_multi_setopt(multi_.get(), CURLMOPT_TIMERFUNCTION, &on_timer);
    curl_multi_setopt(multi_.get(), CURLMOPT_TIMERDATA, this);
  }
  ~LoadGenerator() {
    for (const auto& [handle, transfer] : open_) curl_multi_remove_handle(multi_.get(), handle);
    multi_.reset();
    ::close(epoll_);
  }
  LoadGenerator(const LoadGenerator&) = delete;
  LoadGenerator& operator=(const LoadGenerator&) = delete;

  double run(std::span<Exchange> exchanges, size_t most_open, const std::function<void(size_t)>& on_end) {
    size_t next = 0;
    while (next < exchanges.size() || !open_.empty()) {
      const auto next_due = [&] {
        return next < exchanges.size() && open_.size() < most_open ? exchanges[next].due : kNever;
      };
      // One at a time, so that a burst does not delay the reading of replies.
      if (next_due() <= now()) send(exchanges[next++]);
      wait_until(std::min(next_due(), timer_));
      if (collect_ended()) on_end(next - open_.size());
    }
    return now();
  }

 private:
  struct Transfer {
    const LoadGenerator& owner;
    ReplyRecorder recorder;
    CurlHandle handle;
  };

  double now() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

  void send(Exchange& exchange) {
    auto transfer = std::make_unique<Transfer>(Transfer{*this, ReplyRecorder(exchange)});
    CurlHandle& handle = transfer->handle;
    target_.aim(handle, headers_);
    handle.set(CURLOPT_POSTFIELDS, exchange.body.c_str());
    handle.set(CURLOPT_TIMEOUT, kLongestRequestSeconds);
    handle.set(CURLOPT_WRITEFUNCTION, &on_data);
    handle.set(CURLOPT_WRITEDATA, transfer.get());
    exchange.sent = now();
    if (curl_multi_add_handle(multi_.get(), handle.get()) != CURLM_OK)
      throw Error("libcurl takes no more requests");
    open_[handle.get()] = std::move(transfer);
  }

  void wait_until(double deadline) {
    std::array<epoll_event, 256> events{};
    const auto milliseconds = static_cast<int>(std::clamp(std::ceil((deadline - now()) * 1000), 0.0, 1000.0));
    const int ready = ::epoll_wait(epoll_, events.data(), events.size(), milliseconds);
    int running = 0;
    for (const epoll_event& event : std::span(events).first(std::max(ready, 0))) {
      const int mask = ((event.events & ~EPOLLOUT) != 0 ? CURL_CSELECT_IN : 0) |
                       ((event.events & EPOLLOUT) != 0 ? CURL_CSELECT_OUT : 0);
      curl_multi_socket_action(multi_.get(), event.data.fd, mask, &running);
    }
    if (timer_ > now()) return;
    timer_ = kNever;
    curl_multi_socket_action(multi_.get(), CURL_SOCKET_TIMEOUT, 0, &running);
  }

  // Whether there were any.
  bool collect_ended() {
    const size_t before = open_.size();
    int left = 0;
    while (const CURLMsg* message = curl_multi_info_read(multi_.get(), &left)) {
      const CURLcode code = message->data.result;
      const auto ended = open_.extract(message->easy_handle);
      Transfer& transfer = *ended.mapped();
      transfer.recorder.end(transfer.handle.status(), code == CURLE_OK ? "" : curl_easy_strerror(code));
      curl_multi_remove_handle(multi_.get(), ended.key());
    }
    return open_.size() < before;
  }

  static size_t on_data(char* data, size_t /*one*/, size_t size, void* context) {
    auto& transfer = *static_cast<Transfer*>(context);
    return transfer.recorder.take(transfer.handle.status(), {data, size}, transfer.owner.now())
               ? size
               : CURL_WRITEFUNC_ERROR;
  }

  static int on_socket(CURL* /*handle*/, curl_socket_t socket, int wanted, void* context, void* /*unused*/) {
    const int epoll = static_cast<LoadGenerator*>(context)->epoll_;
    epoll_event event{.data = {.fd = socket}};
    if ((wanted & CURL_POLL_IN) != 0) event.events |= EPOLLIN;
    if ((wanted & CURL_POLL_OUT) != 0) event.events |= EPOLLOUT;
    if (wanted == CURL_POLL_REMOVE) {
      ::epoll_ctl(epoll, EPOLL_CTL_DEL, socket, &event);
    } else if (::epoll_ctl(epoll, EPOLL_CTL_MOD, socket, &event) != 0) {
      ::epoll_ctl(epoll, EPOLL_CTL_ADD, socket, &event);
    }
    return 0;
  }

  static int on_timer(CURLM* /*multi*/, long milliseconds, void* context) {
    auto& self = *static_cast<LoadGenerator*>(context);
    self.timer_ = milliseconds < 0 ? kNever : self.now() + static_cast<double>(milliseconds) / 1000;
    return 0;
  }

  const Target& target_;
  const CurlHeaders headers_;
  const int epoll_ = ::epoll_create1(EPOLL_CLOEXEC);
  std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi_{curl_multi_init(), curl_multi_cleanup};
  std::map<CURL*, std::unique_ptr<Transfer>> open_;
  double timer_ = kNever;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace

void Target::aim(CurlHandle& handle, const CurlHeaders& list) const {
  handle.set(CURLOPT_URL, url.c_str());
  handle.set(CURLOPT_HTTPHEADER, list.get());
  // A connection for each stream, as other clients have.
  handle.set(CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_1_1));
  if (is_this_machine(hub::without_credentials(url))) handle.set(CURLOPT_PROXY, "");
  if (!insecure) return;
  handle.set(CURLOPT_SSL_VERIFYPEER, 0L);
  handle.set(CURLOPT_SSL_VERIFYHOST, 0L);
}

CurlHeaders Target::header_list() const {
  CurlHeaders list;
  list.add("Content-Type: application/json");
  list.add("Expect:");  // or a long prompt would wait for a round trip
  for (const std::string& header : headers) list.add(header);
  return list;
}

double generate_load(const Target& target, std::span<Exchange> exchanges, size_t most_open,
                     const std::function<void(size_t)>& on_end) {
  raise_descriptor_limit();
  return LoadGenerator(target).run(exchanges, most_open, on_end);
}

}  // namespace tenon::cli

#include "server/http.h"

#include <algorithm>
#include <cerrno>
#include <vector>

#include "base/descriptors.h"
#include "base/log.h"
#include "comm/job/job.h"
#include "comm/job/launcher.h"
#include "server/net/connection.h"
#include "server/net/listener.h"

namespace tenon {
namespace {

using net::Clock;
using net::Stage;

// For the errors that end open requests to be written.
constexpr auto kLastWords = std::chrono::seconds(3);
constexpr auto kAcceptRetry = std::chrono::milliseconds(25);
// For the model's files, and for fetching media.
constexpr size_t kOtherDescriptors = 192;

size_t places_in(size_t descriptors) {
  return descriptors - std::min(net::kSpareConnections + kOtherDescriptors, descriptors * 3 / 4);
}

}  // namespace

class HttpServer::Core {
 public:
  explicit Core(const ServerOptions& options) : site_(options) {
    site_.places = std::min<size_t>({net::kExemptConnections, places_in(descriptors_), wanted_places()});
    site_.on_request_end = [this] { finish_if_drained(); };
    site_.loop.on_signal([this] { on_signal(); });
    if (Job* job = Job::current()) {
      stop_requests_ = job->on_stop_request([this] { site_.loop.post([this] { on_signal(); }); });
    }
    accept_next();
  }

  std::string url() const {
    const std::string_view scheme = !site_.options.uds.empty() ? "unix:" : site_.tls ? "https://" : "http://";
    return fmt::format("{}{}", scheme, listener_.address());
  }
  const std::string& reach() const { return listener_.reach(); }

  Exit run() {
    site_.loop.run();
    return exit_;
  }

  void open(const HttpHandler& handler, HostPool& pool, uint64_t max_body_bytes,
            std::function<void()> on_ready) {
    site_.loop.post([this, &handler, &pool, max_body_bytes, on_ready = std::move(on_ready)] {
      if (site_.stage != Stage::kLoading) return;
      site_.handler = &handler;
      site_.pool = &pool;
      site_.max_body_bytes = max_body_bytes;
      site_.stage = Stage::kServing;
      count_places();
      on_ready();
    });
  }

  void abandon() {
    site_.loop.post([this] { finish(); });
  }

 private:
  size_t wanted_places() const { return site_.options.max_connections; }

  void count_places() {
    // Half of the room for input stays for bodies.
    const size_t each = net::kConnectionBytes + (site_.tls ? net::Stream::kTlsBytes : 0);
    const size_t in_memory = net::kExemptConnections + site_.pool->input_capacity() / 2 / each;
    const size_t in_descriptors = places_in(descriptors_);
    site_.places = std::min({wanted_places(), in_memory, in_descriptors});
    if (site_.places == wanted_places()) return;
    log::info("There is room for {} of the {} connections of --max-connections. For more, raise {}",
              site_.places, wanted_places(),
              in_memory < in_descriptors ? "--host-pool-bytes" : "the limit on open files (ulimit -n)");
  }

  void accept_next() {
    listener_.when_client_waits([this] { accept(); });
  }

  // Trying again at once would spin. Meanwhile clients wait in the kernel's queue.
  void accept_later() {
    retry_.at(Clock::now() + kAcceptRetry, [this] {
      if (!finished_) accept_next();
    });
  }

  void accept() {
    if (finished_) return;
    const bool spare = !site_.find_place();
    if (spare && !site_.find_spare_place()) return accept_later();
    const int socket = listener_.accept();
    if (socket < 0 && errno != EAGAIN && errno != ECONNABORTED) {
      if (errno == EMFILE || errno == ENFILE) {
        if (!std::exchange(has_run_out_, true)) log::warning("Out of file descriptors, so new clients wait");
        if (site_.close_idlest(true) || site_.close_idlest(false)) return accept_next();
      }
      return accept_later();
    }
    accept_next();
    if (socket < 0) return;
    const auto connection = std::make_shared<net::Connection>(site_, socket, spare);
    site_.connections.insert(connection);
    connection->start();
  }

  void on_signal() {
    // In a job, another process may have had the signal first.
    if (site_.stage >= Stage::kDraining) return;
    if (site_.stage == Stage::kLoading) {
      log::info("Stopping before the model has loaded");
      exit_ = Exit::kWhileLoading;
      return finish();
    }
    const int wanted = site_.options.shutdown_timeout_seconds;
    const int seconds = std::min(wanted, launcher::seconds_to_drain().value_or(wanted));
    log::info("Stopping: {} open requests have {} s to finish ({})", site_.open_requests, seconds,
              seconds == wanted ? "--shutdown-timeout" : "mpirun's --mca odls_base_sigkill_timeout, less 1");
    site_.stage = Stage::kDraining;
    deadline_.at(Clock::now() + std::chrono::seconds(seconds), [this] { interrupt(); });
    finish_if_drained();
  }

  void interrupt() {
    if (finished_) return;
    if (site_.open_requests > 0)
      log::warning("Ending {} requests that have not finished", site_.open_requests);
    site_.stage = Stage::kStopping;
    deadline_.at(Clock::now() + kLastWords, [this] { finish(); });
    for (const auto& connection : all_connections()) connection->interrupt();
  }

  void finish_if_drained() {
    if (site_.stage >= Stage::kDraining && site_.open_requests == 0) abandon();
  }

  void finish() {
    if (std::exchange(finished_, true)) return;
    site_.stage = Stage::kStopping;
    listener_.close();
    retry_.cancel();
    deadline_.cancel();
    site_.loop.cancel_signal();
    for (const auto& connection : all_connections()) connection->close(net::Ending::kByServer);
  }

  std::vector<std::shared_ptr<net::Connection>> all_connections() const {
    return {site_.connections.begin(), site_.connections.end()};
  }

  const size_t descriptors_ = raise_descriptor_limit();
  net::Site site_;
  net::Listener listener_{site_.loop, site_.options};
  net::Timer retry_{site_.loop};
  net::Timer deadline_{site_.loop};
  Exit exit_ = Exit::kDone;
  bool has_run_out_ = false;
  bool finished_ = false;
  Job::Lease stop_requests_;
};

HttpServer::HttpServer(const ServerOptions& options) : core_(std::make_unique<Core>(options)) {}

HttpServer::~HttpServer() = default;

std::string HttpServer::url() const { return core_->url(); }

const std::string& HttpServer::reach() const { return core_->reach(); }

HttpServer::Exit HttpServer::run() { return core_->run(); }

void HttpServer::open(const HttpHandler& handler, HostPool& pool, uint64_t max_body_bytes,
                      std::function<void()> on_ready) {
  core_->open(handler, pool, max_body_bytes, std::move(on_ready));
}

void HttpServer::abandon() { core_->abandon(); }

}  // namespace tenon

#include "frontend/telemetry/trace.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <random>
#include <thread>

#include "base/log.h"
#include "frontend/telemetry/trace_otlp.h"
#include "frontend/telemetry/trace_settings.h"
#include "http_client/curl.h"

namespace tenon {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kBatchSize = 512;
constexpr int kAttempts = 3;
constexpr auto kFlushTime = std::chrono::seconds(2);

// The connection to the collector.
class Collector {
 public:
  struct Failure {
    std::string reason;
    bool may_pass = false;
  };

  explicit Collector(const TraceSettings& settings) {
    headers_.add("Content-Type: application/x-protobuf");
    for (const std::string& header : settings.headers) headers_.add(header);
    handle_.set(CURLOPT_URL, settings.url.c_str());
    handle_.set(CURLOPT_HTTPHEADER, headers_.get());
    handle_.set(CURLOPT_TIMEOUT_MS, static_cast<long>(settings.timeout.count()));
    handle_.set_if_given(CURLOPT_CAINFO, settings.certificate);
    handle_.set(CURLOPT_WRITEFUNCTION, +[](char*, size_t, size_t size, void*) { return size; });
    handle_.set(CURLOPT_NOPROGRESS, 0L);
    handle_.set(CURLOPT_XFERINFODATA, this);
    handle_.set(
        CURLOPT_XFERINFOFUNCTION, +[](void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
          return static_cast<Collector*>(self)->is_out_of_time() ? 1 : 0;
        });
  }

  std::optional<Failure> post(const std::string& body) {
    handle_.set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(body.size()));
    handle_.set(CURLOPT_POSTFIELDS, body.data());
    if (const CURLcode code = curl_easy_perform(handle_.get()); code != CURLE_OK) {
      return Failure{is_out_of_time() ? "no answer before shutdown" : curl_easy_strerror(code), true};
    }
    const long status = handle_.status();
    if (status / 100 == 2) return std::nullopt;
    return Failure{fmt::format("HTTP status {}", status), status == 429 || (status >= 502 && status <= 504)};
  }

  // From any thread. A post that is under way notices within a second.
  void give_up_at(Clock::time_point deadline) { deadline_ = deadline; }
  bool is_out_of_time() const { return Clock::now() > deadline_.load(); }

 private:
  CurlHeaders headers_;
  CurlHandle handle_;
  std::atomic<Clock::time_point> deadline_ = Clock::time_point::max();
};

std::mt19937_64 seeded_generator() {
  std::random_device device;
  std::seed_seq seed{device(), device(), device(), device()};
  return std::mt19937_64(seed);
}

// Where a trace falls from 0 to 1, by the last bytes of its id, which W3C asks to be random.
double place_of(std::string_view trace_id) {
  uint64_t bits = 0;
  for (const char byte : trace_id.substr(8)) bits = bits << 8 | static_cast<uint8_t>(byte);
  return static_cast<double>(bits >> 11) * 0x1p-53;
}

}  // namespace

class Tracer::Exporter {
 public:
  explicit Exporter(TraceSettings settings)
      : settings_(std::move(settings)), thread_([this](const std::stop_token& stop) { loop(stop); }) {}

  ~Exporter() { collector_.give_up_at(Clock::now() + kFlushTime); }
  Exporter(const Exporter&) = delete;
  Exporter& operator=(const Exporter&) = delete;

  void add(Span span) {
    const auto end = std::chrono::system_clock::now();
    std::optional<TraceParent> parent = parse_trace_parent(span.parent);
    const bool is_decided = parent && settings_.follows_parent;
    const std::lock_guard lock(mutex_);
    if (!parent) parent = {.trace_id = random_id(16)};
    if (is_decided ? !parent->sampled : place_of(parent->trace_id) >= settings_.sampled_share) return;
    if (queue_.size() >= settings_.queue_size) {
      ++dropped_;
      return;
    }
    queue_.push_back(
        {std::move(*parent), random_id(8), end - span.length, end, span.failed, std::move(span.attributes)});
    if (has_full_batch()) filled_.notify_one();
  }

  uint64_t dropped() const { return dropped_; }

 private:
  bool has_full_batch() const { return queue_.size() >= std::min(kBatchSize, settings_.queue_size); }

  std::string random_id(size_t bytes) {
    std::string id(bytes, '\0');
    std::ranges::generate(id, [this] { return static_cast<char>(random_()); });
    return id;
  }

  void loop(const std::stop_token& stop) {
    while (!collector_.is_out_of_time()) {
      std::unique_lock lock(mutex_);
      filled_.wait_for(lock, stop, settings_.delay, [this] { return has_full_batch(); });
      if (queue_.empty() && stop.stop_requested()) return;
      std::vector<PlacedSpan> batch;
      for (; !queue_.empty() && batch.size() < kBatchSize; queue_.pop_front()) {
        batch.push_back(std::move(queue_.front()));
      }
      lock.unlock();
      if (!batch.empty() && !deliver(encode_spans(settings_.resource, batch), stop)) dropped_ += batch.size();
    }
  }

  bool deliver(const std::string& body, const std::stop_token& stop) {
    for (int attempt = 1;; ++attempt) {
      const std::optional<Collector::Failure> failure = collector_.post(body);
      if (failure && !is_failing_) log::warning("Traces are not reaching the collector: {}", failure->reason);
      if (!failure && is_failing_) log::info("Traces are reaching the collector again");
      is_failing_ = failure.has_value();
      if (!failure) return true;
      if (!failure->may_pass || attempt == kAttempts || stop.stop_requested()) return false;
      std::unique_lock lock(mutex_);
      filled_.wait_for(lock, stop, settings_.delay, [] { return false; });
    }
  }

  const TraceSettings settings_;
  Collector collector_{settings_};
  bool is_failing_ = false;
  std::atomic<uint64_t> dropped_ = 0;

  std::mutex mutex_;
  std::condition_variable_any filled_;
  std::deque<PlacedSpan> queue_;
  std::mt19937_64 random_ = seeded_generator();

  std::jthread thread_;
};

std::unique_ptr<Tracer> Tracer::open(const std::string& endpoint) {
  std::optional<TraceSettings> settings = read_trace_settings(endpoint);
  if (!settings) return nullptr;
  return std::unique_ptr<Tracer>(new Tracer(std::make_unique<Exporter>(std::move(*settings))));
}

Tracer::Tracer(std::unique_ptr<Exporter> exporter) : exporter_(std::move(exporter)) {}

Tracer::~Tracer() = default;

void Tracer::send(Span span) { exporter_->add(std::move(span)); }

uint64_t Tracer::dropped() const { return exporter_->dropped(); }

}  // namespace tenon

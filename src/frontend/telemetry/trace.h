#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

namespace tenon {

struct SpanAttribute {
  std::string_view key;  // a literal
  std::variant<std::string, int64_t, double> value;
};

// One request, which has just ended.
struct Span {
  std::string_view parent;  // a W3C traceparent; if it is not one, the span begins a trace
  std::chrono::nanoseconds length{};
  bool failed = false;
  std::vector<SpanAttribute> attributes;
};

// Sends spans to an OpenTelemetry collector, over HTTP and in batches, from a thread of its own.
class Tracer {
 public:
  // Null if `endpoint` is empty or OTEL_SDK_DISABLED is set. Throws UsageError.
  static std::unique_ptr<Tracer> open(const std::string& endpoint);

  // Sends what is queued, for a few seconds at most.
  ~Tracer();
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;

  // From any thread. It never waits: a span that finds the queue full is dropped.
  void send(Span span);

  uint64_t dropped() const;

 private:
  class Exporter;
  explicit Tracer(std::unique_ptr<Exporter> exporter);

  std::unique_ptr<Exporter> exporter_;
};

}  // namespace tenon

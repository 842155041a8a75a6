#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace tenon {

// What --otlp-traces-endpoint and OpenTelemetry's environment variables say.
struct TraceSettings {
  std::string url;
  std::vector<std::string> headers;  // as "Name: value"
  std::string certificate;           // a file of trusted roots; empty: the system's
  std::map<std::string, std::string> resource;

  bool follows_parent = true;  // whether the caller's decision to sample holds
  double sampled_share = 1;    // of the other traces

  std::chrono::milliseconds timeout{};  // of one export
  std::chrono::milliseconds delay{};    // between exports
  size_t queue_size = 0;
};

// Empty if there are to be no traces. Throws UsageError.
std::optional<TraceSettings> read_trace_settings(const std::string& endpoint);

}  // namespace tenon

#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "frontend/telemetry/trace.h"

// The formats of tracing: W3C's traceparent header and OTLP's protocol buffers.
namespace tenon {

// Ids are raw bytes: 16 for a trace and 8 for a span.
struct TraceParent {
  std::string trace_id;
  std::string span_id;
  bool sampled = false;
};

std::optional<TraceParent> parse_trace_parent(std::string_view header);

struct PlacedSpan {
  TraceParent parent;  // its span_id is empty at the root of a trace
  std::string id;
  std::chrono::system_clock::time_point begin;
  std::chrono::system_clock::time_point end;
  bool failed = false;
  std::vector<SpanAttribute> attributes;
};

// An ExportTraceServiceRequest.
std::string encode_spans(const std::map<std::string, std::string>& resource,
                         std::span<const PlacedSpan> spans);

}  // namespace tenon

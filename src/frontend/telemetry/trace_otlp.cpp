#include "frontend/telemetry/trace_otlp.h"

#include <bit>

#include "base/version.h"

namespace tenon {
namespace {

// Empty unless all of it is lower-case hexadecimal.
std::string from_hex(std::string_view hex) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string bytes;
  if (hex.find_first_not_of(kDigits) != std::string_view::npos) return bytes;
  for (size_t i = 0; i + 1 < hex.size(); i += 2) {
    bytes += static_cast<char>(kDigits.find(hex[i]) << 4 | kDigits.find(hex[i + 1]));
  }
  return bytes;
}

bool is_id(const std::string& bytes) { return bytes.find_first_not_of('\0') != std::string::npos; }

// A protocol buffer. OTLP needs three wire types and no parsing, which is too little to link libprotobuf for.
class Message {
 public:
  Message& integer(int field, uint64_t value) { return tag(field, 0).varint(value); }

  Message& fixed64(int field, uint64_t value) {
    tag(field, 1);
    for (int shift = 0; shift < 64; shift += 8) out_ += static_cast<char>(value >> shift);
    return *this;
  }

  Message& bytes(int field, std::string_view value) {
    tag(field, 2).varint(value.size()).out_ += value;
    return *this;
  }

  Message& message(int field, const Message& value) { return bytes(field, value.out_); }

  const std::string& encoded() const { return out_; }

 private:
  Message& tag(int field, int wire_type) { return varint(field << 3 | wire_type); }

  Message& varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) out_ += static_cast<char>(value | 0x80);
    out_ += static_cast<char>(value);
    return *this;
  }

  std::string out_;
};

// Field numbers, by message.
namespace any_value {
constexpr int kString = 1, kInteger = 3, kDouble = 4;
}
namespace key_value {
constexpr int kKey = 1, kValue = 2;
}
namespace span_field {
constexpr int kTraceId = 1, kId = 2, kParentId = 4, kName = 5, kKind = 6, kBegin = 7, kEnd = 8;
constexpr int kAttribute = 9, kStatus = 15;
}  // namespace span_field

Message encode(const SpanAttribute& attribute) {
  Message value;
  if (const auto* text = std::get_if<std::string>(&attribute.value)) {
    value.bytes(any_value::kString, *text);
  } else if (const auto* count = std::get_if<int64_t>(&attribute.value)) {
    value.integer(any_value::kInteger, *count);
  } else {
    value.fixed64(any_value::kDouble, std::bit_cast<uint64_t>(std::get<double>(attribute.value)));
  }
  return Message().bytes(key_value::kKey, attribute.key).message(key_value::kValue, value);
}

Message encode(const PlacedSpan& span) {
  using namespace span_field;
  constexpr int kServerKind = 2, kStatusCode = 3, kErrorCode = 2;
  Message out;
  out.bytes(kTraceId, span.parent.trace_id)
      .bytes(kId, span.id)
      .bytes(kParentId, span.parent.span_id)
      .bytes(kName, "llm_request")
      .integer(kKind, kServerKind)
      .fixed64(kBegin, std::chrono::nanoseconds(span.begin.time_since_epoch()).count())
      .fixed64(kEnd, std::chrono::nanoseconds(span.end.time_since_epoch()).count());
  for (const SpanAttribute& attribute : span.attributes) out.message(kAttribute, encode(attribute));
  if (span.failed) out.message(kStatus, Message().integer(kStatusCode, kErrorCode));
  return out;
}

}  // namespace

// VV-TRACE-SPAN-FF. A version after 00 may add parts.
std::optional<TraceParent> parse_trace_parent(std::string_view header) {
  constexpr size_t kLength = 55;
  if (header.size() < kLength || header[2] != '-' || header[35] != '-' || header[52] != '-') return {};
  const std::string format = from_hex(header.substr(0, 2));
  const std::string flags = from_hex(header.substr(53, 2));
  if (format.empty() || format == "\xff" || flags.empty()) return {};
  if (header.size() > kLength && (format[0] == 0 || header[kLength] != '-')) return {};
  TraceParent parent{from_hex(header.substr(3, 32)), from_hex(header.substr(36, 16)), (flags[0] & 1) != 0};
  if (!is_id(parent.trace_id) || !is_id(parent.span_id)) return {};
  return parent;
}

std::string encode_spans(const std::map<std::string, std::string>& resource,
                         std::span<const PlacedSpan> spans) {
  // Each enclosing message has what describes it as field 1, and its children as field 2.
  constexpr int kAbout = 1, kChildren = 2, kScopeName = 1, kScopeVersion = 2;
  Message attributes;
  for (const auto& [key, value] : resource) attributes.message(kAbout, encode(SpanAttribute{key, value}));
  Message scope_spans;
  scope_spans.message(kAbout, Message().bytes(kScopeName, "tenon").bytes(kScopeVersion, version()));
  for (const PlacedSpan& span : spans) scope_spans.message(kChildren, encode(span));
  return Message()
      .message(1, Message().message(kAbout, attributes).message(kChildren, scope_spans))
      .encoded();
}

}  // namespace tenon

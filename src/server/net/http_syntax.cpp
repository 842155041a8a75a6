// The only file that includes Beast, which is slow to compile.
#include "server/net/http_syntax.h"

#include <algorithm>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

namespace tenon::net {
namespace {

namespace http = boost::beast::http;

constexpr uint32_t kMaxHeadBytes = 64 << 10;
constexpr size_t kHeaderFieldBytes = 96;  // what the parser adds to each

std::string head_for(const HttpResponse& first, const ResponseFramer& framer) {
  std::string head = fmt::format("HTTP/1.1 {} {}\r\nConnection: {}\r\n", first.status,
                                 std::string_view(http::obsolete_reason(http::int_to_status(first.status))),
                                 framer.keep_alive ? "keep-alive" : "close");
  for (const HttpHeaders* headers : {&framer.headers, &first.headers}) {
    for (const auto& [name, value] : *headers) head.append(name).append(": ").append(value).append("\r\n");
  }
  if (!first.content_type.empty()) head += fmt::format("Content-Type: {}\r\n", first.content_type);
  if (first.complete) head += fmt::format("Content-Length: {}\r\n", first.body.size());
  // Without these, proxies hold a stream back until it ends.
  if (!first.complete) head += "Cache-Control: no-cache\r\nX-Accel-Buffering: no\r\n";
  if (framer.chunked) head += "Transfer-Encoding: chunked\r\n";
  return head + "\r\n";
}

}  // namespace

struct RequestParser::State {
  Fault explain(boost::system::error_code error) const {
    if (error == http::error::body_limit) {
      return {413, fmt::format("The request body is over the limit of {} bytes (--max-body-bytes)",
                               max_body_bytes)};
    }
    if (error == http::error::header_limit) {
      return {431, fmt::format("The request headers are over the limit of {} bytes", kMaxHeadBytes)};
    }
    return {400, fmt::format("The request is not valid HTTP/1.1: {}", error.message())};
  }

  http::request_parser<http::string_body> parser;
  uint64_t max_body_bytes = 0;
  uint64_t head_bytes = 0;
  std::optional<Fault> fault;
};

RequestParser::RequestParser() : state_(std::make_unique<State>()) {
  state_->parser.header_limit(kMaxHeadBytes);
  // Until the head is whole, since even a refusal depends on its headers.
  state_->parser.body_limit(boost::none);
}

RequestParser::~RequestParser() = default;

bool RequestParser::consume(std::string& input, uint64_t max_body_bytes) {
  if (input.empty()) return false;
  auto& parser = state_->parser;
  const bool had_head = has_head();
  boost::system::error_code error;
  const std::string_view used(input.data(), parser.put(boost::asio::buffer(input), error));
  if (!had_head) state_->head_bytes += used.size() + kHeaderFieldBytes * std::ranges::count(used, '\n');
  input.erase(0, used.size());
  if (!error && !had_head) {
    state_->max_body_bytes = max_body_bytes;
    parser.body_limit(max_body_bytes);
    if (parser.content_length().value_or(0) > max_body_bytes) error = http::error::body_limit;
  }
  if (error && error != http::error::need_more) state_->fault = state_->explain(error);
  return !error;
}

const std::optional<RequestParser::Fault>& RequestParser::fault() const { return state_->fault; }

bool RequestParser::has_head() const { return state_->parser.is_header_done(); }

bool RequestParser::done() const { return state_->parser.is_done(); }

std::string_view RequestParser::method() const { return state_->parser.get().method_string(); }

std::string_view RequestParser::path() const {
  const std::string_view target = state_->parser.get().target();
  return target.substr(0, target.find('?'));
}

std::string_view RequestParser::query() const {
  const std::string_view target = state_->parser.get().target();
  return target.substr(std::min(path().size() + 1, target.size()));
}

std::string_view RequestParser::header(std::string_view name) const { return state_->parser.get()[name]; }

bool RequestParser::is_http_1_1() const { return state_->parser.get().version() >= 11; }

bool RequestParser::wants_keep_alive() const { return state_->parser.get().keep_alive(); }

bool RequestParser::expects_continue() const {
  return !done() && is_http_1_1() && boost::beast::iequals(header("Expect"), "100-continue");
}

uint64_t RequestParser::held_bytes() const {
  // A body of unknown length is copied as it grows.
  const uint64_t copies = has_head() && state_->parser.chunked() ? 2 : 1;
  return state_->head_bytes + copies * state_->parser.get().body().size();
}

std::optional<uint64_t> RequestParser::promised_bytes() const {
  if (!has_head() || !state_->parser.content_length()) return std::nullopt;
  return state_->head_bytes + *state_->parser.content_length();
}

std::string RequestParser::take_body() { return std::move(state_->parser.get().body()); }

std::string ResponseFramer::frame(const HttpResponse& piece) {
  std::string bytes;
  if (!std::exchange(begun, true)) {
    chunked = !piece.complete && can_chunk;
    // An HTTP/1.0 client learns where a stream ends from the connection closing.
    if (!piece.complete && !can_chunk) keep_alive = false;
    bytes = head_for(piece, *this);
    headers.clear();
  }
  constexpr size_t kFramingBytes = 32;
  if (head_only) return bytes;
  bytes.reserve(bytes.size() + piece.body.size() + kFramingBytes);
  if (!chunked) return std::move(bytes.append(piece.body));
  if (!piece.body.empty()) {
    bytes.append(fmt::format("{:x}\r\n", piece.body.size())).append(piece.body).append("\r\n");
  }
  if (piece.complete) bytes += "0\r\n\r\n";
  return bytes;
}

}  // namespace tenon::net

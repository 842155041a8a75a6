#include "server/net/connection.h"

#include <algorithm>
#include <array>

#include "base/log.h"
#include "server/errors.h"

namespace tenon::net {
namespace {

// What comes with a head fits in the exempt bytes, so its body can still wait for room.
constexpr size_t kShortRead = 4 << 10;
constexpr size_t kLongRead = 64 << 10;
constexpr size_t kMaxUnparsedBytes = 256 << 10;
constexpr size_t kBulkyBodyBytes = 128 << 10;
constexpr auto kHandshakeTime = std::chrono::seconds(10);
constexpr auto kRoomRetry = std::chrono::milliseconds(25);
constexpr std::string_view kNoRoom =
    "Other requests have filled the host pool's room for request bodies. Try again later";

}  // namespace

Connection::Connection(Site& site, int socket, bool spare)
    : site_(site),
      stream_(site.loop, socket, site.tls),
      timer_(site.loop),
      spare_(spare),
      exempt_(site.connections.size() < kExemptConnections),
      patience_(std::chrono::seconds(site.options.idle_timeout_seconds)) {}

void Connection::start() {
  // One that the pool cannot hold is told so, like one that is over the limit.
  if (!count_memory() && site_.find_spare_place()) spare_ = true;
  site_.spares += spare_;
  if (!count_memory()) return close(Ending::kByServer);
  expect_request();
  watch_client();
  stream_.when_readable(bound(&Connection::receive));
}

void Connection::interrupt() {
  if (phase_ == Phase::kBody && !busy_) return answer_early(error_response(503, kShuttingDown));
  advance();
}

void Connection::close(Ending ending) {
  if (std::exchange(phase_, Phase::kClosed) == Phase::kClosed) return;
  end_record(ending);
  pending_.reset();
  if (!lent_) request_.reset();
  stream_.close();
  timer_.cancel();
  site_.spares -= spare_;
  site_.connections.erase(shared_from_this());
}

Task Connection::bound(void (Connection::*method)()) {
  return [self = shared_from_this(), method] {
    try {
      if (self->phase_ != Phase::kClosed) (*self.*method)();
    } catch (const std::exception& error) {
      log::error("Dropping a connection: {}", error.what());
      self->close(Ending::kByServer);
    }
  };
}

// Takes the next step, if any can be taken. Every event ends here.
void Connection::advance() {
  if (busy_) return;
  if (phase_ == Phase::kAnswering) {
    if (request_) return resume_request();
    if (!complete_) return pump();
    end_response();
  }
  if (phase_ == Phase::kHead || phase_ == Phase::kBody) parse();
}

// A body goes on only while all the rest of it would fit. So one of many uploads can always finish, and the
// others wait in their sockets, where they cost nothing.
void Connection::receive() {
  if (!has_room_for_body()) {
    if (is_room_coming() || busy_) {
      const auto pause = std::make_shared<Timer>(site_.loop);
      return pause->at(Clock::now() + kRoomRetry, [pause, retry = bound(&Connection::receive)] { retry(); });
    }
    answer_early(error_response(503, kNoRoom));
  } else {
    std::array<char, kLongRead> buffer;
    const bool in_bulk = phase_ == Phase::kLingering || (phase_ == Phase::kBody && parser_->promised_bytes());
    const std::optional<size_t> size = stream_.read({buffer.data(), in_bulk ? kLongRead : kShortRead});
    if (!size) return close(Ending::kClientLeft);
    if (phase_ != Phase::kLingering) take_input({buffer.data(), *size});
  }
  if (phase_ != Phase::kClosed) stream_.when_readable(bound(&Connection::receive));
}

bool Connection::has_room_for_body() const {
  if (phase_ != Phase::kBody || !lease_ || !parser_->promised_bytes()) return true;
  const uint64_t bytes = base_bytes() + kShortRead + *parser_->promised_bytes();
  return bytes <= allowance() || lease_->fits(bytes - allowance());
}

// Requests that wait for work are sure to give up their bodies. Stalled uploads may never.
bool Connection::is_room_coming() {
  if (site_.pool->usage().waiting > 0) patience_.refill();
  return 2 * patience_.left() > patience_.full();
}

void Connection::take_input(std::string_view bytes) {
  input_ += bytes;
  // A body may come slowly, but the whole head must come in time.
  if (phase_ == Phase::kBody) patience_.earn(bytes.size());
  if (phase_ != Phase::kAnswering) advance();
  if (phase_ == Phase::kClosed || (input_.size() <= kMaxUnparsedBytes && count_memory())) return;
  if (phase_ != Phase::kAnswering) return close(Ending::kByServer);
  // Requests sent too far ahead are dropped, which a client that pipelines has to expect.
  std::string().swap(input_);
  framer_.keep_alive = false;
  count_memory();
}

void Connection::expect_request() {
  phase_ = Phase::kHead;
  parser_.emplace();
  framer_ = {};
  complete_ = false;
  idle_since_ = Clock::now();
  patience_.refill();
  patience_.start();
}

void Connection::parse() {
  for (bool more = true; more && !parser_->done();) {
    more = parser_->consume(input_, site_.max_body_bytes);
    const bool begins = phase_ == Phase::kHead && parser_->has_head();
    if (begins) {
      begin_request();
      if (const std::optional<HttpResponse> response = screen()) return answer_early(*response);
    }
    if (const auto& fault = parser_->fault())
      return answer_early(error_response(fault->status, fault->message));
    if (!find_room()) return;
    if (begins && parser_->expects_continue()) {
      output_ = "HTTP/1.1 100 Continue\r\n\r\n";
      return flush();
    }
  }
  if (parser_->done()) dispatch();
}

void Connection::begin_request() {
  phase_ = Phase::kBody;
  patience_.refill();
  request_ = site_.gate.read_head(*parser_);
  record_.emplace(parser_->method(), *request_);
  is_anthropic_ = is_anthropic_route(request_->path);
  ++site_.open_requests;
  framer_ = {.headers = site_.gate.response_headers(*parser_, *request_),
             .can_chunk = parser_->is_http_1_1(),
             .head_only = parser_->method() == "HEAD"};
}

std::optional<HttpResponse> Connection::screen() {
  if (std::optional<HttpResponse> response = site_.gate.screen(*parser_, *request_)) return response;
  const std::string& path = request_->path;
  if (site_.stage == Stage::kLoading) return error_response(503, "The model is still loading");
  if (site_.stage != Stage::kServing && path != "/metrics" && path != "/load") {
    return error_response(503, kShuttingDown);
  }
  // The requests that a sleeping engine holds may have every place.
  const bool always_fits = is_probe(path) || path == "/wake_up" || path == "/is_sleeping";
  if (!spare_ || (always_fits && parser_->done())) return std::nullopt;
  if (!site_.find_place()) {
    return error_response(
        503, fmt::format("All {} connections are in use (--max-connections). Try again later", site_.places));
  }
  spare_ = false;
  --site_.spares;
  return std::nullopt;
}

// Refuses the request that is being read unless the pool holds what has come of it.
bool Connection::find_room() {
  request_bytes_ = parser_->held_bytes();
  const uint64_t needed = parser_->promised_bytes().value_or(request_bytes_);
  if (site_.pool != nullptr && needed > site_.pool->input_capacity()) {
    answer_early(error_response(
        400,
        fmt::format("The request takes {} bytes, and the host pool has {} for request bodies. Send less, "
                    "or start the server with a larger --host-pool-bytes",
                    needed, site_.pool->input_capacity())));
    return false;
  }
  if (count_memory()) return true;
  answer_early(error_response(503, kNoRoom));
  return false;
}

// The connection is good for another request only if all of this one has been read.
void Connection::answer_early(const HttpResponse& response) {
  if (!record_) begin_request();
  framer_.keep_alive = parser_->done() && parser_->wants_keep_alive();
  if (!framer_.keep_alive) std::string().swap(input_);
  phase_ = Phase::kAnswering;
  patience_.refill();
  forget_request();
  send(response);
}

void Connection::dispatch() {
  phase_ = Phase::kAnswering;
  patience_.pause();
  patience_.refill();
  framer_.keep_alive = parser_->wants_keep_alive();
  request_->body = parser_->take_body();
  request_->admission =
      std::make_unique<Admission>(*site_.pool, [&loop = site_.loop, weak = weak_from_this()] {
        loop.post([weak] {
          if (const auto self = weak.lock()) self->bound (&Connection::advance)();
        });
      });
  parser_.reset();
  resume_request();
}

void Connection::resume_request() {
  if (site_.stage == Stage::kStopping) {
    forget_request();
    return send(error_response(503, kShuttingDown));
  }
  if (request_->admission->is_waiting()) return;
  if (request_->body.empty()) {
    handle();
    return take_answer();
  }
  busy_ = lent_ = true;
  Workers& workers = request_->body.size() >= kBulkyBodyBytes ? site_.bulk_workers : site_.workers;
  workers.run([this] { handle(); }, bound(&Connection::take_answer));
}

void Connection::handle() {
  try {
    answer_ = site_.handler->handle(*request_);
  } catch (const std::exception& error) {
    log::error("Dropping a connection: {}", error.what());
  }
}

void Connection::take_answer() {
  busy_ = lent_ = false;
  if (!answer_) return close(Ending::kByServer);
  Answer answer = std::move(*answer_);
  answer_.reset();
  if (std::holds_alternative<Postponed>(answer)) return resume_request();
  forget_request();
  if (auto* response = std::get_if<HttpResponse>(&answer)) return send(*response);
  pending_ = std::move(std::get<std::unique_ptr<PendingResponse>>(answer));
  pump();
}

void Connection::pump() {
  if (site_.stage == Stage::kStopping) pending_->cancel();
  if (pending_->poll()) send(pending_->read());
}

void Connection::send(const HttpResponse& piece) {
  if (!framer_.begun) record_->status = piece.status;
  if (spare_ || site_.stage != Stage::kServing) framer_.keep_alive = false;
  complete_ = piece.complete;
  output_ =
      is_anthropic_ && piece.status >= 400 ? framer_.frame(in_anthropic_form(piece)) : framer_.frame(piece);
  flush();
}

void Connection::flush() {
  busy_ = true;
  while (written_ < output_.size()) {
    const std::optional<size_t> size = stream_.write(std::string_view(output_).substr(written_));
    if (!size) return close(Ending::kClientLeft);
    if (*size == 0) {
      if (!count_memory()) return close(Ending::kTooSlow);
      patience_.start();
      return stream_.when_writable(bound(&Connection::flush));
    }
    written_ += *size;
    patience_.earn(*size);
  }
  std::string().swap(output_);
  written_ = 0;
  busy_ = false;
  // Waiting for the engine has no deadline.
  if (phase_ == Phase::kAnswering) patience_.pause();
  if (phase_ == Phase::kAnswering && complete_) {
    end_record(Ending::kComplete);
    pending_.reset();
    count_memory();
  }
  // Other connections have their turn first.
  site_.loop.post(bound(&Connection::advance));
}

void Connection::end_response() {
  if (framer_.keep_alive) return expect_request();
  // Closing with input unread would reset the connection, and the client might never see the response.
  phase_ = Phase::kLingering;
  idle_since_ = Clock::now();
  patience_.refill();
  patience_.start();
  stream_.end_output();
}

void Connection::end_record(Ending ending) {
  if (!record_) return;
  // For each Ending: what the log calls it, and the status that it shows if none was sent. 499 is nginx's.
  constexpr auto kEndings = std::to_array<std::pair<std::string_view, int>>(
      {{"", 0}, {"client_left", 499}, {"client_too_slow", 408}, {"dropped", 503}});
  const auto [name, status] = kEndings[static_cast<size_t>(ending)];
  if (record_->status == 0) record_->status = status;
  if (pending_) record_->tokens = pending_->tokens();
  if (site_.options.log_requests) record_->write(name);
  record_.reset();
  idle_since_ = Clock::now();
  --site_.open_requests;
  site_.on_request_end();
}

size_t Connection::base_bytes() const { return kConnectionBytes + stream_.held_bytes(); }

size_t Connection::allowance() const {
  return exempt_ || spare_ ? kExemptBytes + (site_.tls ? Stream::kTlsBytes : 0) : 0;
}

// Brings the lease up to date. Bytes count as they arrive, so a client cannot hold memory by promising them.
bool Connection::count_memory() {
  if (input_.empty()) input_.shrink_to_fit();
  const size_t bytes = base_bytes() + input_.capacity() + request_bytes_ + (pending_ ? 0 : output_.size());
  const size_t charge = bytes - std::min(bytes, allowance());
  if (!lease_ && site_.pool != nullptr) lease_.emplace(*site_.pool);
  return lease_ ? lease_->resize(charge) : charge == 0;
}

void Connection::forget_request() {
  parser_.reset();
  request_.reset();
  request_bytes_ = 0;
  count_memory();
}

// Patience is only a number, which costs nothing to change. This looks at it now and then.
void Connection::watch_client() {
  const Clock::duration full = patience_.full();
  Clock::duration left = patience_.left();
  // A reader that has fallen well behind gives way to requests that wait for memory.
  if (pending_ && busy_ && site_.pool->usage().waiting > 0) left -= full * 3 / 4;
  if (stream_.shaking_hands() && !record_) left = std::min(left, idle_since_ + kHandshakeTime - Clock::now());
  if (left <= Clock::duration::zero() && (phase_ != Phase::kAnswering || (busy_ && !lent_))) {
    return close(Ending::kTooSlow);
  }
  const Clock::duration wait = std::max<Clock::duration>(std::min(left, full / 8), kRoomRetry);
  timer_.at(Clock::now() + wait, bound(&Connection::watch_client));
}

}  // namespace tenon::net

// The only file that includes Asio and Beast, which are slow to compile.
#include "server/http.h"

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <chrono>
#include <csignal>
#include <optional>
#include <unordered_set>

#include "base/error.h"
#include "base/log.h"

namespace tenon {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using boost::system::error_code;
using Tcp = asio::ip::tcp;
using Clock = std::chrono::steady_clock;
// Naming the executor saves the type erasure that every operation would otherwise pay for.
using Executor = asio::io_context::executor_type;
using Socket = asio::basic_stream_socket<Tcp, Executor>;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;

constexpr uint32_t kMaxHeaderBytes = 64 << 10;
constexpr size_t kMaxUnparsedBytes = 256 << 10;
constexpr size_t kBulkyBodyBytes = 128 << 10;
// A connection with its buffer for reading, and room for a short response.
constexpr size_t kConnectionBytes = 8 << 10;
constexpr size_t kHeaderFieldBytes = 96;  // what the parser adds to each
// This many connections hold this much each outside the pool, in the plan's fixed allowance. So /health
// answers, and small requests can queue, however full the pool is.
constexpr size_t kExemptConnections = 1024;
constexpr size_t kExemptBytes = 24 << 10;
constexpr auto kShutdownGrace = std::chrono::seconds(3);
constexpr auto kAcceptRetry = std::chrono::milliseconds(100);
constexpr auto kRoomRetry = std::chrono::milliseconds(25);
constexpr std::string_view kNoRoom =
    "Other requests have filled the host pool's room for request bodies. Try again later";

class Connection;

// What all connections share. Only the workers run off the network thread.
struct Site {
  ServerOptions options;
  const HttpHandler* handler = nullptr;
  HostPool* pool = nullptr;
  bool stopping = false;
  asio::io_context io{1};
  asio::thread_pool workers{2};
  // Large bodies queue here, so that they never hold up small requests.
  asio::thread_pool bulk_workers{2};
  std::unordered_set<std::shared_ptr<Connection>> connections;
};

// One client. Unless its body waits for room, a read is always outstanding: that is how we learn at once that
// the client has left.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Site& site, Socket socket)
      : site_(site),
        socket_(std::move(socket)),
        timer_(site.io.get_executor()),
        lease_(*site.pool),
        exempt_bytes_(site.connections.size() < kExemptConnections ? kExemptBytes : 0) {}

  void start() {
    if (!count_memory()) return close();
    error_code ignored;
    std::ignore = socket_.set_option(Tcp::no_delay(true), ignored);
    expect_request();
    watch_deadline(deadline_);
    receive();
  }

  void stop() {
    if (phase_ != Phase::kAnswering) return close();
    keep_alive_ = false;
    watch_deadline(Clock::now() + kShutdownGrace);
    advance();
  }

 private:
  enum class Phase { kReading, kAnswering, kLingering, kClosed };

  // Takes the next step, if any can be taken. Every event ends here.
  void advance() {
    if (busy_) return;
    if (phase_ == Phase::kAnswering && request_) return resume_request();
    if (phase_ == Phase::kAnswering && !pending_) end_response();
    if (phase_ == Phase::kReading) {
      parse();
    } else if (phase_ == Phase::kAnswering) {
      pump();
    }
  }

  void receive() {
    socket_.async_read_some(asio::buffer(received_),
                            [self = shared_from_this()](error_code error, size_t size) {
                              error ? self->close() : self->take_or_wait(size);
                            });
  }

  // A body goes on only while all the rest of it would fit. So one of many uploads can always finish, and the
  // others wait in their sockets, where they cost nothing.
  void take_or_wait(size_t size) {
    if (phase_ == Phase::kClosed) return close();
    if (has_room_for_body()) {
      take_input({received_.data(), size});
    } else if (is_room_coming()) {
      const auto pause = std::make_shared<Timer>(site_.io.get_executor(), kRoomRetry);
      return pause->async_wait(
          [self = shared_from_this(), pause, size](error_code) { self->take_or_wait(size); });
    } else {
      refuse(503, kNoRoom);
    }
    if (phase_ != Phase::kClosed) receive();
  }

  bool has_room_for_body() const {
    if (phase_ != Phase::kReading || !parser_->is_header_done() || !parser_->content_length()) return true;
    const uint64_t bytes = kConnectionBytes + 2 * received_.size() + head_bytes_ + *parser_->content_length();
    return bytes <= exempt_bytes_ || lease_.fits(bytes - exempt_bytes_);
  }

  // Requests that wait for work are sure to give up their bodies. Stalled uploads may never.
  bool is_room_coming() {
    if (site_.pool->usage().waiting > 0) extend_deadline();
    return 2 * (deadline_ - Clock::now()) > std::chrono::seconds(site_.options.idle_timeout_seconds);
  }

  void take_input(std::string_view bytes) {
    if (phase_ == Phase::kLingering) return;
    input_ += bytes;
    if (phase_ == Phase::kReading) {
      // A body may trickle in, but the whole head must come in time.
      if (parser_->is_header_done()) extend_deadline();
      advance();
    }
    if (phase_ == Phase::kClosed || (input_.size() <= kMaxUnparsedBytes && count_memory())) return;
    if (phase_ == Phase::kReading) return close();
    // Requests sent too far ahead are dropped, which a client that pipelines has to expect.
    std::string().swap(input_);
    keep_alive_ = false;
    count_memory();
  }

  // Brings the lease up to date. Bytes count as they arrive, so a client cannot hold memory by promising
  // them.
  bool count_memory() {
    if (input_.empty()) input_.shrink_to_fit();
    const size_t bytes = kConnectionBytes + input_.capacity() + head_bytes_ + body_bytes_;
    return lease_.resize(bytes - std::min(bytes, exempt_bytes_));
  }

  void forget_request() {
    parser_.reset();
    request_.reset();
    head_bytes_ = body_bytes_ = 0;
    count_memory();
  }

  void expect_request() {
    phase_ = Phase::kReading;
    parser_.emplace();
    parser_->header_limit(kMaxHeaderBytes);
    parser_->body_limit(site_.options.max_body_bytes);
    head_sent_ = head_only_ = keep_alive_ = false;
    extend_deadline();
  }

  void parse() {
    while (!parser_->is_done()) {
      if (input_.empty()) return;
      const bool had_head = parser_->is_header_done();
      error_code error;
      const std::string_view used(input_.data(), parser_->put(asio::buffer(input_), error));
      if (!had_head) head_bytes_ += used.size() + kHeaderFieldBytes * std::ranges::count(used, '\n');
      input_.erase(0, used.size());
      if (error && error != http::error::need_more) return refuse(error);
      if (!find_room() || error) return;
      const auto& head = parser_->get();
      if (!had_head && !parser_->is_done() && head.version() >= 11 &&
          boost::beast::iequals(head[http::field::expect], "100-continue")) {
        return write("HTTP/1.1 100 Continue\r\n\r\n");
      }
    }
    dispatch();
  }

  // Refuses the request that is being read unless the pool holds what has come of it.
  bool find_room() {
    // A body of unknown length is copied as it grows.
    const bool has_head = parser_->is_header_done();
    body_bytes_ = parser_->get().body().size() * (has_head && parser_->chunked() ? 2 : 1);
    const uint64_t promised = has_head ? parser_->content_length().value_or(0) : 0;
    const uint64_t needed = head_bytes_ + std::max<uint64_t>(body_bytes_, promised);
    if (const uint64_t most = site_.pool->input_capacity(); needed > most) {
      refuse(400,
             fmt::format(
                 "The request takes {} bytes, and the host pool has {} for request bodies. Send less, or "
                 "start the server with a larger --host-pool-bytes",
                 needed, most));
      return false;
    }
    if (count_memory()) return true;
    refuse(503, kNoRoom);
    return false;
  }

  void refuse(int status, std::string_view why) {
    phase_ = Phase::kAnswering;
    std::string().swap(input_);
    forget_request();
    send(site_.handler->refusal(status, why));
  }

  void refuse(error_code error) {
    if (error == http::error::body_limit) {
      refuse(413,
             fmt::format("The request body is over the limit of {} bytes", site_.options.max_body_bytes));
    } else if (error == http::error::header_limit) {
      refuse(431, fmt::format("The request headers are over the limit of {} bytes", kMaxHeaderBytes));
    } else {
      refuse(400, fmt::format("The request is not valid HTTP/1.1: {}", error.message()));
    }
  }

  void dispatch() {
    auto& message = parser_->get();
    phase_ = Phase::kAnswering;
    deadline_ = Clock::time_point::max();
    keep_alive_ = message.keep_alive();
    can_chunk_ = message.version() >= 11;
    head_only_ = message.method() == http::verb::head;
    const std::string_view target = message.target();
    request_ = {.method = head_only_ ? "GET" : std::string(message.method_string()),
                .path = std::string(target.substr(0, target.find('?'))),
                .request_id = std::string(message["X-Request-Id"]),
                .content_type = std::string(message[http::field::content_type]),
                .body = std::move(message.body()),
                .lease = std::make_shared<WorkLease>(*site_.pool)};
    parser_.reset();
    resume_request();
  }

  void resume_request() {
    if (site_.stopping) return refuse(503, kShuttingDown);
    if (request_->lease->waiting() || (request_->downloads && !request_->downloads->finished())) return;
    if (request_->compilation && !request_->compilation->finished()) return;
    const size_t size = request_->body.size();
    if (size == 0) return take_answer(handle());
    busy_ = lent_ = true;
    asio::post(size >= kBulkyBodyBytes ? site_.bulk_workers : site_.workers,
               [self = shared_from_this(), guard = asio::make_work_guard(site_.io)]() mutable {
                 std::optional<Answer> answer;
                 try {
                   answer = self->handle();
                 } catch (const std::exception& error) {
                   log::error("Dropping a connection: {}", error.what());
                 }
                 asio::post(guard.get_executor(),
                            [owner = std::move(self), answer = std::move(answer)]() mutable {
                              owner->busy_ = owner->lent_ = false;
                              if (!answer || owner->phase_ == Phase::kClosed) return owner->close();
                              owner->take_answer(std::move(*answer));
                            });
               });
  }

  Answer handle() {
    return site_.handler->handle(*request_, [&io = site_.io, weak = weak_from_this()] {
      asio::post(io, [weak] {
        if (const auto self = weak.lock()) self->advance();
      });
    });
  }

  void take_answer(Answer answer) {
    if (auto* postponed = std::get_if<Postponed>(&answer)) {
      if (postponed->downloads) request_->downloads = std::move(postponed->downloads);
      if (postponed->compilation) request_->compilation = std::move(postponed->compilation);
      return resume_request();
    }
    forget_request();
    if (auto* response = std::get_if<HttpResponse>(&answer)) return send(*response);
    pending_ = std::move(std::get<std::unique_ptr<PendingResponse>>(answer));
    pump();
  }

  void pump() {
    if (site_.stopping) pending_->cancel();
    try {
      if (pending_->poll()) send(pending_->read());
    } catch (const std::exception& error) {
      log::error("Dropping a connection: {}", error.what());
      close();
    }
  }

  void send(const HttpResponse& piece) {
    std::string bytes;
    if (!std::exchange(head_sent_, true)) bytes = head_for(piece);
    constexpr size_t kFramingBytes = 32;
    bytes.reserve(bytes.size() + piece.body.size() + kFramingBytes);
    if (piece.complete) finished_ = std::move(pending_);
    if (chunked_) {
      if (!piece.body.empty()) {
        bytes.append(fmt::format("{:x}\r\n", piece.body.size())).append(piece.body).append("\r\n");
      }
      if (piece.complete) bytes += "0\r\n\r\n";
    } else if (!head_only_) {
      bytes += piece.body;
    }
    write(std::move(bytes));
  }

  std::string head_for(const HttpResponse& first) {
    chunked_ = !first.complete && can_chunk_;
    // An HTTP/1.0 client learns where a stream ends from the connection closing.
    if (!first.complete && !can_chunk_) keep_alive_ = false;
    std::string head = fmt::format("HTTP/1.1 {} {}\r\nConnection: {}\r\n", first.status,
                                   std::string_view(http::obsolete_reason(http::int_to_status(first.status))),
                                   keep_alive_ ? "keep-alive" : "close");
    if (!first.content_type.empty()) head += fmt::format("Content-Type: {}\r\n", first.content_type);
    for (const auto& [name, value] : first.headers) head += fmt::format("{}: {}\r\n", name, value);
    if (first.complete) head += fmt::format("Content-Length: {}\r\n", first.body.size());
    // Without these, proxies hold a stream back until it ends.
    if (!first.complete) head += "Cache-Control: no-cache\r\nX-Accel-Buffering: no\r\n";
    if (chunked_) head += "Transfer-Encoding: chunked\r\n";
    return head + "\r\n";
  }

  void write(std::string bytes) {
    busy_ = true;
    output_ = std::move(bytes);
    extend_deadline();
    asio::async_write(socket_, asio::buffer(output_), [self = shared_from_this()](error_code error, size_t) {
      if (error) return self->close();
      self->busy_ = false;
      std::string().swap(self->output_);
      self->finished_.reset();
      // Waiting for the engine has no deadline.
      if (self->pending_) self->deadline_ = Clock::time_point::max();
      self->advance();
    });
  }

  void end_response() {
    if (site_.stopping) return close();
    if (keep_alive_) return expect_request();
    // Closing with input unread would reset the connection, and the client might never see the response.
    phase_ = Phase::kLingering;
    extend_deadline();
    error_code ignored;
    std::ignore = socket_.shutdown(Tcp::socket::shutdown_send, ignored);
  }

  Clock::time_point idle_limit() const {
    return Clock::now() + std::chrono::seconds(site_.options.idle_timeout_seconds);
  }

  // Moving the deadline is only a store. The timer finds out when it next fires.
  void extend_deadline() { deadline_ = idle_limit(); }

  void watch_deadline(Clock::time_point next_look) {
    timer_.expires_at(next_look);
    timer_.async_wait([self = shared_from_this()](error_code error) {
      if (error || self->phase_ == Phase::kClosed) return;
      if (self->site_.stopping || Clock::now() >= self->deadline_) return self->close();
      self->watch_deadline(std::min(self->deadline_, self->idle_limit()));
    });
  }

  void close() {
    pending_.reset();
    if (!lent_) request_.reset();
    if (std::exchange(phase_, Phase::kClosed) == Phase::kClosed) return;
    error_code ignored;
    std::ignore = socket_.close(ignored);
    timer_.cancel();
    site_.connections.erase(shared_from_this());
  }

  Site& site_;
  Socket socket_;
  Timer timer_;
  InputLease lease_;
  const size_t exempt_bytes_;
  Clock::time_point deadline_;
  Phase phase_ = Phase::kReading;
  bool busy_ = false;  // a write or a worker's job is under way
  bool lent_ = false;  // a worker is using request_

  std::array<char, 4 << 10> received_{};
  std::string input_;
  std::optional<http::request_parser<http::string_body>> parser_;

  std::optional<HttpRequest> request_;  // read, and not yet answered
  size_t head_bytes_ = 0;
  size_t body_bytes_ = 0;

  std::unique_ptr<PendingResponse> pending_;
  std::unique_ptr<PendingResponse> finished_;  // its lease counts its last piece until that is written
  std::string output_;
  bool keep_alive_ = false;
  bool can_chunk_ = false;
  bool head_only_ = false;
  bool head_sent_ = false;
  bool chunked_ = false;
};

// The usual soft limit of 1024 files is fewer than the streams that a server holds.
void allow_many_connections() {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

Tcp::endpoint resolve(asio::io_context& io, const ServerOptions& options) {
  if (options.port < 0 || options.port > 65535) {
    throw UsageError("--port must be between 0 and 65535, not {}", options.port);
  }
  error_code error;
  const auto found = Tcp::resolver(io).resolve(options.host, std::to_string(options.port),
                                               Tcp::resolver::numeric_service, error);
  if (error || found.empty()) throw UsageError("--host {} has no address: {}", options.host, error.message());
  // "localhost" often lists ::1 first, and clients are likelier to try 127.0.0.1.
  for (const auto& entry : found) {
    if (entry.endpoint().address().is_v4()) return entry.endpoint();
  }
  return found.begin()->endpoint();
}

}  // namespace

class HttpServer::Listener {
 public:
  explicit Listener(const ServerOptions& options) : site_{options} {
    allow_many_connections();
    const Tcp::endpoint wanted = resolve(site_.io, options);
    try {
      acceptor_.open(wanted.protocol());
      acceptor_.set_option(Tcp::acceptor::reuse_address(true));
      acceptor_.bind(wanted);
      acceptor_.listen();
      endpoint_ = acceptor_.local_endpoint();
    } catch (const boost::system::system_error& error) {
      const bool bad_host = error.code() == boost::system::errc::address_not_available;
      throw UsageError("cannot listen on {} port {}: {}. Choose another with {}", options.host, options.port,
                       error.code().message(), bad_host ? "--host" : "--port");
    }
  }

  const Tcp::endpoint& endpoint() const { return endpoint_; }

  void run(const HttpHandler& handler, HostPool& pool, const std::function<void()>& on_ready) {
    site_.handler = &handler;
    site_.pool = &pool;
    asio::signal_set signals(site_.io, SIGINT, SIGTERM);
    signals.async_wait([&](error_code, int) {
      // A second signal then ends the process outright.
      signals.clear();
      stop();
    });
    accept();
    on_ready();
    for (;;) {
      try {
        site_.io.run();
        return;
      } catch (const std::exception& error) {
        log::error("A connection failed: {}", error.what());
      }
    }
  }

 private:
  void accept() {
    acceptor_.async_accept([this](error_code error, Socket socket) {
      if (site_.stopping) return;
      if (error) {
        // Out of descriptors, most likely. Trying again at once would spin.
        retry_.expires_after(kAcceptRetry);
        retry_.async_wait([this](error_code) { accept(); });
        return;
      }
      accept();
      (*site_.connections.insert(std::make_shared<Connection>(site_, std::move(socket))).first)->start();
    });
  }

  void stop() {
    log::info("Stopping");
    site_.stopping = true;
    acceptor_.close();
    for (const auto& connection : std::vector(site_.connections.begin(), site_.connections.end())) {
      connection->stop();
    }
  }

  Site site_;
  asio::basic_socket_acceptor<Tcp, Executor> acceptor_{site_.io.get_executor()};
  Timer retry_{site_.io.get_executor()};
  Tcp::endpoint endpoint_;
};

HttpServer::HttpServer(const ServerOptions& options) : listener_(std::make_unique<Listener>(options)) {}

HttpServer::~HttpServer() = default;

std::string HttpServer::address() const { return listener_->endpoint().address().to_string(); }

std::string HttpServer::url() const {
  const Tcp::endpoint& endpoint = listener_->endpoint();
  const std::string host = endpoint.address().is_v6() ? fmt::format("[{}]", address()) : address();
  return fmt::format("http://{}:{}", host, endpoint.port());
}

bool HttpServer::is_loopback() const { return listener_->endpoint().address().is_loopback(); }

void HttpServer::run(const HttpHandler& handler, HostPool& pool, const std::function<void()>& on_ready) {
  listener_->run(handler, pool, on_ready);
}

}  // namespace tenon

#include "server/net/stream.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <climits>

#include "base/error.h"
#include "base/log.h"

namespace tenon::net {
namespace {

// The kernel would otherwise take megabytes for each client that does not read.
constexpr int kUnsentBytes = 128 << 10;
// OpenSSL makes room for the length that a handshake message claims, up to 128 KiB and a third.
constexpr size_t kLongestMessageBytes = 176 << 10;

std::optional<size_t> after_system_call(ssize_t result) {
  if (result > 0) return result;
  if (result < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
  return std::nullopt;
}

int as_length(size_t size) { return static_cast<int>(std::min<size_t>(size, INT_MAX)); }

}  // namespace

Stream::Stream(EventLoop& loop, int socket, const TlsContext& tls)
    : loop_(loop), socket_(loop, socket), tls_(tls ? SSL_new(tls.get()) : nullptr, SSL_free) {
  // A Unix socket refuses both, and needs neither.
  constexpr int kOn = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &kOn, sizeof(kOn));
  setsockopt(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &kUnsentBytes, sizeof(kUnsentBytes));
  if (!tls) return;
  if (!tls_ || SSL_set_fd(tls_.get(), socket) != 1) throw Error("cannot start TLS: {}", take_tls_error());
  SSL_set_accept_state(tls_.get());
}

std::optional<size_t> Stream::read(std::span<char> into) {
  if (!tls_) return after_system_call(recv(socket_.number(), into.data(), into.size(), 0));
  ERR_clear_error();
  read_needs_ = Direction::kIn;
  return after_tls_call(SSL_read(tls_.get(), into.data(), as_length(into.size())), read_needs_);
}

std::optional<size_t> Stream::write(std::string_view bytes) {
  if (!tls_) return after_system_call(send(socket_.number(), bytes.data(), bytes.size(), MSG_NOSIGNAL));
  ERR_clear_error();
  return after_tls_call(SSL_write(tls_.get(), bytes.data(), as_length(bytes.size())), write_needs_);
}

std::optional<size_t> Stream::after_tls_call(int result, Direction& next) {
  if (result > 0) return result;
  const int problem = SSL_get_error(tls_.get(), result);
  if (problem == SSL_ERROR_WANT_READ || problem == SSL_ERROR_WANT_WRITE) {
    next = problem == SSL_ERROR_WANT_READ ? Direction::kIn : Direction::kOut;
    return 0;
  }
  if (problem == SSL_ERROR_SSL) log::debug("A TLS connection has ended: {}", take_tls_error());
  return std::nullopt;
}

void Stream::when_readable(Task task) {
  if (tls_ && SSL_pending(tls_.get()) > 0) return loop_.post(std::move(task));
  socket_.when_ready(read_needs_, std::move(task));
}

void Stream::when_writable(Task task) { socket_.when_ready(write_needs_, std::move(task)); }

bool Stream::shaking_hands() const { return tls_ && SSL_is_init_finished(tls_.get()) == 0; }

size_t Stream::held_bytes() const {
  if (!tls_) return 0;
  const OSSL_HANDSHAKE_STATE state = SSL_get_state(tls_.get());
  const bool amid_message = state == TLS_ST_SR_CLNT_HELLO || state == TLS_ST_SR_CERT;
  return kTlsBytes + (amid_message ? kLongestMessageBytes : 0);
}

void Stream::end_output() {
  if (tls_) SSL_shutdown(tls_.get());
  tls_.reset();
  read_needs_ = Direction::kIn;
  shutdown(socket_.number(), SHUT_WR);
}

void Stream::close() {
  tls_.reset();
  socket_.close();
}

}  // namespace tenon::net

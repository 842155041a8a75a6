#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "server/net/event_loop.h"
#include "server/net/tls.h"

struct ssl_st;

namespace tenon::net {

// A client's socket, TCP or Unix, with or without TLS. Nothing here blocks or holds a caller's bytes.
class Stream {
 public:
  // What OpenSSL holds for a client, with a record on its way in each direction.
  static constexpr size_t kTlsBytes = 48 << 10;

  // Takes over the socket. `tls` may be null.
  Stream(EventLoop& loop, int socket, const TlsContext& tls);

  // How many bytes were moved, which may be none; or nothing once the client has gone. Reading also moves
  // the handshake on. After a write of none, the next must offer the same bytes.
  std::optional<size_t> read(std::span<char> into);
  std::optional<size_t> write(std::string_view bytes);

  void when_readable(Task task);
  void when_writable(Task task);

  bool shaking_hands() const;
  size_t held_bytes() const;

  // Tells the client that nothing more will come. What is read afterwards is only good for discarding.
  void end_output();
  void close();

 private:
  std::optional<size_t> after_tls_call(int result, Direction& next);

  EventLoop& loop_;
  Descriptor socket_;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> tls_;
  // TLS may have to write in order to read, and the reverse.
  Direction read_needs_ = Direction::kIn;
  Direction write_needs_ = Direction::kOut;
};

}  // namespace tenon::net

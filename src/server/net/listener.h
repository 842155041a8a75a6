#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "flags/options.h"
#include "server/net/event_loop.h"

namespace tenon::net {

// The socket on which clients arrive: --uds, or else --host and --port.
class Listener {
 public:
  // Throws UsageError.
  Listener(EventLoop& loop, const ServerOptions& options);
  ~Listener() { close(); }
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;

  // "127.0.0.1:8000", "[::1]:8000", or a Unix socket's path.
  const std::string& address() const { return address_; }
  // Who can connect, in a few words.
  const std::string& reach() const { return reach_; }

  void when_client_waits(Task task) { socket_->when_ready(Direction::kIn, std::move(task)); }
  // A socket that does not block, or -1 with errno set.
  int accept();
  // It also removes a Unix socket's file.
  void close();

 private:
  void listen_on_port(EventLoop& loop, const ServerOptions& options);
  void listen_on_file(EventLoop& loop, const std::filesystem::path& path);

  std::optional<Descriptor> socket_;
  std::string address_;
  std::string reach_;
  std::filesystem::path file_;
};

}  // namespace tenon::net

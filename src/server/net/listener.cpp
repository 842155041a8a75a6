#include "server/net/listener.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace tenon::net {
namespace {

constexpr int kFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

std::string last_error() { return std::generic_category().message(errno); }

int open_socket(int family) {
  const int number = socket(family, SOCK_STREAM | kFlags, 0);
  if (number < 0) throw UsageError("cannot open a socket: {}. Check --host", last_error());
  return number;
}

using Addresses = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

Addresses resolve(const ServerOptions& options) {
  if (options.port < 0 || options.port > 65535) {
    throw UsageError("--port must be between 0 and 65535, not {}", options.port);
  }
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const char* host = options.host.empty() ? nullptr : options.host.c_str();
  if (const int error = getaddrinfo(host, std::to_string(options.port).c_str(), &hints, &found)) {
    throw UsageError("--host {} has no address: {}", options.host, gai_strerror(error));
  }
  return {found, freeaddrinfo};
}

// "localhost" often lists ::1 first, and clients are likelier to try 127.0.0.1.
const addrinfo& likeliest(const Addresses& addresses) {
  for (const addrinfo* entry = addresses.get(); entry != nullptr; entry = entry->ai_next) {
    if (entry->ai_family == AF_INET) return *entry;
  }
  return *addresses;
}

}  // namespace

Listener::Listener(EventLoop& loop, const ServerOptions& options) {
  options.uds.empty() ? listen_on_port(loop, options) : listen_on_file(loop, options.uds);
}

void Listener::listen_on_port(EventLoop& loop, const ServerOptions& options) {
  const Addresses addresses = resolve(options);
  const addrinfo& wanted = likeliest(addresses);
  const int number = socket_.emplace(loop, open_socket(wanted.ai_family)).number();
  constexpr int kOn = 1;
  setsockopt(number, SOL_SOCKET, SO_REUSEADDR, &kOn, sizeof(kOn));
  sockaddr_storage storage{};
  auto* bound = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  if (bind(number, wanted.ai_addr, wanted.ai_addrlen) != 0 || listen(number, SOMAXCONN) != 0 ||
      getsockname(number, bound, &size) != 0) {
    const bool bad_host = errno == EADDRNOTAVAIL;
    throw UsageError("cannot listen on {} port {}: {}. Choose another with {}", options.host, options.port,
                     last_error(), bad_host ? "--host" : "--port");
  }

  std::array<char, NI_MAXHOST> host_text{};
  std::array<char, NI_MAXSERV> port_text{};
  getnameinfo(bound, size, host_text.data(), NI_MAXHOST, port_text.data(), NI_MAXSERV,
              NI_NUMERICHOST | NI_NUMERICSERV);
  const std::string host = host_text.data();
  address_ = (wanted.ai_family == AF_INET6 ? "[" + host + "]:" : host + ":") + port_text.data();
  reach_ = host.starts_with("127.") || host == "::1"
               ? fmt::format("listening on {} only; --host changes that", host)
               : "open to every machine that can reach this one";
}

void Listener::listen_on_file(EventLoop& loop, const std::filesystem::path& path) {
  address_ = path.string();
  reach_ = "open to those who may write to that file";
  sockaddr_un name{.sun_family = AF_UNIX};
  if (address_.size() >= sizeof(name.sun_path)) {
    throw UsageError("--uds has {} bytes, and the limit is {}", address_.size(), sizeof(name.sun_path) - 1);
  }
  address_.copy(name.sun_path, address_.size());
  const auto* wanted = reinterpret_cast<const sockaddr*>(&name);

  // A server that was killed leaves its file, on which nobody listens.
  std::error_code ignored;
  if (is_socket(symlink_status(path, ignored))) {
    const Descriptor probe(loop, open_socket(AF_UNIX));
    if (connect(probe.number(), wanted, sizeof(name)) != 0 && errno == ECONNREFUSED) remove(path, ignored);
  }
  const int number = socket_.emplace(loop, open_socket(AF_UNIX)).number();
  if (bind(number, wanted, sizeof(name)) != 0 || listen(number, SOMAXCONN) != 0) {
    throw UsageError("cannot listen on {}: {}. Choose another path with --uds", address_, last_error());
  }
  file_ = path;
}

int Listener::accept() { return accept4(socket_->number(), nullptr, nullptr, kFlags); }

void Listener::close() {
  // First, while a new server would still find the file in use and leave it alone.
  std::error_code ignored;
  if (!file_.empty()) remove(std::exchange(file_, {}), ignored);
  socket_->close();
}

}  // namespace tenon::net

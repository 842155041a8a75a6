#pragma once

#include <memory>
#include <unordered_set>

#include "server/gate.h"
#include "server/http.h"
#include "server/net/event_loop.h"
#include "server/net/tls.h"

namespace tenon::net {

class Connection;

enum class Stage {
  kLoading,
  kServing,
  kDraining,  // open requests may finish
  kStopping,  // they are being ended
};

// A connection with its parser, and room for a short response.
constexpr size_t kConnectionBytes = 8 << 10;
// This many connections hold this much each, and their TLS, outside the pool, in the plan's fixed allowance.
// So /health answers, and small requests can queue, however full the pool is.
constexpr size_t kExemptConnections = 1024;
constexpr size_t kExemptBytes = 24 << 10;
// Beyond the limit, these are accepted only to be told so, or to answer one probe. They are exempt too.
constexpr size_t kSpareConnections = 64;

// What all connections share. Only the workers run off the network thread.
struct Site {
  explicit Site(ServerOptions given) : options(std::move(given)) {}

  // Whether there is a place for one more client, if need be after closing one that has long been idle.
  bool find_place();
  // The same, for a spare place.
  bool find_spare_place();
  bool close_idlest(bool spare);

  const ServerOptions options;
  const Gate gate{options};
  const TlsContext tls = make_tls_context(options);
  EventLoop loop;
  Workers workers{loop, 4};
  // Large bodies queue here, so that they never hold up small requests.
  Workers bulk_workers{loop, 2};

  Stage stage = Stage::kLoading;
  // Both are null while loading.
  const HttpHandler* handler = nullptr;
  HostPool* pool = nullptr;
  uint64_t max_body_bytes = options.body_limit();  // until the model is known

  size_t places = 0;
  std::unordered_set<std::shared_ptr<Connection>> connections;
  size_t spares = 0;         // among those
  size_t open_requests = 0;  // from the end of the head to the end of the response
  Task on_request_end;
};

}  // namespace tenon::net

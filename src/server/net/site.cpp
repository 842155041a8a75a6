#include "server/net/site.h"

#include "server/net/connection.h"

namespace tenon::net {

static_assert((kExemptConnections + kSpareConnections) * Stream::kTlsBytes <= kTlsAllowance);

bool Site::find_place() { return connections.size() - spares < places || close_idlest(false); }

bool Site::find_spare_place() { return spares < kSpareConnections || close_idlest(true); }

bool Site::close_idlest(bool spare) {
  // One that has only just connected, or been answered, is about to speak.
  Clock::time_point earliest = Clock::now() - std::chrono::seconds(1);
  std::shared_ptr<Connection> idlest;
  for (const std::shared_ptr<Connection>& connection : connections) {
    if (connection->is_spare() != spare || connection->idle_since() >= earliest) continue;
    earliest = connection->idle_since();
    idlest = connection;
  }
  if (idlest) idlest->close(Ending::kTooSlow);
  return idlest != nullptr;
}

}  // namespace tenon::net

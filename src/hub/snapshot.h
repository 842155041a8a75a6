#pragma once

#include <string>

#include "hub/cache.h"
#include "hub/hub.h"
#include "hub/remote.h"
#include "hub/settings.h"

namespace tenon::hub {

// The two ends of a download.
struct Repository {
  const std::string& name;
  const Settings& settings;
  const ModelCache& cache;
  RemoteModel& remote;
};

// Brings the files of `parts` into the cache's snapshot of `commit`. The hub is asked nothing if the cache
// shows that they are all there. Throws ModelError.
void complete_snapshot(const Repository& repository, const std::string& commit, ModelParts parts);

}  // namespace tenon::hub

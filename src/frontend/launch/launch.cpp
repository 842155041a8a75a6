#include "frontend/launch/launch.h"

#include <fmt/format.h>

#include <cstdlib>

#include "base/log.h"
#include "base/version.h"
#include "frontend/launch/job_launch.h"

namespace tenon {

ServeSettings resolve_launch(std::span<const std::string> arguments) {
  const std::vector<GivenFlag> given = split_arguments(arguments);
  refuse_node_flags(given);
  ServeSettings settings = resolve_flags(given);
  if (const std::vector<std::string>& hosts = settings.serve.engine.hosts; !hosts.empty()) {
    throw UsageError("--hosts is for `tenon plan`; to run there: mpirun -n {} --host {} tenon serve ...",
                     hosts.size(), fmt::join(hosts, ","));
  }
  log::configure(settings.serve.log.level, settings.serve.log.json);
  log::info("Tenon {}, commit {}", version(), commit());
  log::info("Flags: {}", fmt::join(settings.resolved, " "));
  if (!settings.without_effect.empty()) {
    log::info("Tenon has nothing to do for {}", fmt::join(settings.without_effect, ", "));
  }
  for (const std::string& name : ignored_variables()) log::warning("{} is set, and Tenon ignores it", name);
  if (std::getenv("VLLM_API_KEY") != nullptr && settings.serve.server.api_keys.empty()) {
    log::warning("VLLM_API_KEY is set but empty, so no key is asked for");
  }
  return settings;
}

}  // namespace tenon

#pragma once

#include <functional>

#include "flags/options.h"
#include "frontend/launch/model_folders.h"

namespace tenon {

class Frontend;
class HttpHandler;

using RoutesUser = std::function<void(const Frontend& frontend, const HttpHandler& routes)>;

// Loads the model and lends its API to `use`, which must leave no request open. Throws as serve() does.
void with_routes(ModelFolders found, const ServerOptions& options, const RoutesUser& use);

// Listens, has `gather` find or download the model, loads it, and answers until SIGINT or SIGTERM. It ends
// the process itself where it could not return in time: after a signal during the load, and if the engine has
// stalled. Throws UsageError (a busy port, say), ModelError, or Error if the engine has failed.
void serve(const ServerOptions& options, const std::function<ModelFolders()>& gather);

}  // namespace tenon

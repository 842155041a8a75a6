#pragma once

#include <functional>
#include <span>
#include <string>
#include "flags/flags.h"
#include "server/local_client.h"

namespace tenon::cli {

// A model that a command has loaded for itself.
struct LocalModel {
  const ServeSettings& settings;
  const Frontend& frontend;
  LocalClient& client;

  // Keeps the engine full: calls `post_next` whenever fewer than `most_open` calls are open, until it returns
  // false and all have been answered. 0 leaves that number to the engine's size. `on_turn` is called at least
  // ten times a second. Throws Error if the engine fails.
  void run(size_t most_open, const std::function<bool()>& post_next,
           const std::function<void()>& on_turn) const;
};

// Loads the model that `flags`, those of `tenon serve`, describe. `prepare` comes before the load, so that
// what it finds wrong is reported at once. Under mpirun only the first process calls either function.
void with_local_model(std::span<const std::string> flags,
                      const std::function<void(const ServeSettings&)>& prepare,
                      const std::function<void(const LocalModel&)>& use);

}  // namespace tenon::cli

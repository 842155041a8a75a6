#include "cli/local_model.h"

#include <algorithm>
#include <limits>
#include "base/error.h"
#include "frontend/frontend.h"
#include "frontend/launch/job_launch.h"
#include "frontend/launch/launch.h"
#include "server/serve.h"

namespace tenon::cli {

void LocalModel::run(size_t most_open, const std::function<bool()>& post_next,
                     const std::function<void()>& on_turn) const {
  if (most_open == 0)
    most_open = std::max(1024, 2 * std::min(settings.serve.engine.max_num_seqs, 1 << 16) *
                                   settings.serve.engine.data_parallel_size);
  for (bool has_more = true; has_more || client.open_calls() > 0;) {
    const bool posts = has_more && client.open_calls() < most_open && !client.is_backed_up();
    if (posts) has_more = post_next();
    client.advance(std::chrono::milliseconds(posts ? 0 : 100));
    if (!frontend.engine().healthy()) throw Error("the engine has failed or stalled: see the log");
    on_turn();
  }
}

void with_local_model(std::span<const std::string> flags,
                      const std::function<void(const ServeSettings&)>& prepare,
                      const std::function<void(const LocalModel&)>& use) {
  const std::unique_ptr<Job> job = join_job(flags);
  if (job && !job->is_first()) follow_job(*job);
  ServeSettings settings = resolve_launch(flags);
  if (!settings.has_seed) settings.serve.engine.seed.reset();
  if (settings.on_ray) {
    throw UsageError(
        "only `tenon serve` starts itself on Ray; start this command on several hosts with mpirun");
  }
  prepare(settings);
  ServerOptions options = settings.serve.server;
  // run() bounds the queue itself, and would rather wait than be turned away.
  options.max_queued_requests = std::numeric_limits<int>::max();
  std::exception_ptr failure;
  with_routes(gather_model(settings), options, [&](const Frontend& frontend, const HttpHandler& routes) {
    // Unwinding past a stalled engine would wait for it for ever.
    try {
      LocalClient client(routes, frontend.pool());
      use({settings, frontend, client});
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace tenon::cli

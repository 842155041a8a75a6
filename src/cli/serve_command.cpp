#include "cli/serve_command.h"

#include "cli/ray_launch.h"
#include "cli/terminal.h"
#include "comm/job/launcher.h"
#include "frontend/launch/job_launch.h"
#include "frontend/launch/launch.h"
#include "frontend/launch/model_folders.h"
#include "server/serve.h"

namespace tenon::cli {

void run_serve(std::span<const std::string> arguments) {
  if (asks_for_help(arguments)) {
    print("Serve a model through the OpenAI API.\nUsage: tenon serve MODEL [FLAGS]\n\n" +
          describe_flags(arguments));
    return;
  }
  const std::unique_ptr<Job> job = join_job(arguments);
  if (job && !job->is_first()) follow_job(*job);
  ServeSettings settings = resolve_launch(arguments);
  if (!settings.has_seed) settings.serve.engine.seed.reset();
  if (settings.on_ray && !launcher::seat()) become_ray_launcher(arguments);
  serve(settings.serve.server, [&] { return gather_model(settings); });
}

}  // namespace tenon::cli

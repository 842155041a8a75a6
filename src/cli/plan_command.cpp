#include "cli/plan_command.h"

#include <vector>

#include "cli/terminal.h"
#include "flags/flags.h"
#include "frontend/launch/job_launch.h"
#include "frontend/launch/model_folders.h"
#include "plan/report_json.h"
#include "plan/report_text.h"

namespace tenon::cli {

bool run_plan(std::span<const std::string> arguments) {
  if (asks_for_help(arguments)) {
    print(
        "Show how `tenon serve` would use memory with these flags, from the model's configuration alone.\n"
        "Usage: tenon plan MODEL [FLAGS] [--json]\n\n"
        "It exits with 0 if the model fits, 1 if it does not, and 2 if it cannot be planned.\n"
        "--json prints the plan for scripts.\n\n" +
        describe_flags(arguments));
    return true;
  }
  std::vector<std::string> flags(arguments.begin(), arguments.end());
  const bool json = std::erase(flags, "--json") > 0;
  // The others have told the first about their machines, which is all that it needs of them.
  const std::unique_ptr<Job> job = join_job(flags);
  if (job && !job->is_first()) follow_job(*job);
  const PlanReport report = plan_model(resolve_flags(split_arguments(flags)));
  print((json ? plan_as_json(report) : format_plan(report)) + "\n");
  return report.fits;
}

}  // namespace tenon::cli

#include "cli/serve_command.h"

#include "cli/terminal.h"
#include "frontend/launch.h"
#include "frontend/model_folders.h"
#include "server/serve.h"

namespace tenon::cli {

void run_serve(std::span<const std::string> arguments) {
  if (asks_for_help(arguments)) {
    print("Serve a model through the OpenAI API.\nUsage: tenon serve MODEL [FLAGS]\n\n" +
          describe_flags(arguments));
    return;
  }
  const ServeSettings settings = resolve_launch(arguments);
  serve(settings.serve.server, [&] { return gather_model(settings); });
}

}  // namespace tenon::cli

#include "server/serve.h"

#include <sstream>

#include "base/log.h"
#include "plan/report_text.h"
#include "server/http.h"
#include "server/routes.h"

namespace tenon {

void serve(const ServeOptions& options, const std::filesystem::path& model_folder,
           const std::filesystem::path& tokenizer_folder) {
  // First, so that a busy port is reported before a long load, and so that it outlives the engine's wake-ups.
  HttpServer server(options.server);

  FrontendOptions frontend_options = options.frontend;
  if (frontend_options.served_model_names.empty()) frontend_options.served_model_names = {options.model};
  const Frontend frontend(model_folder, tokenizer_folder, options.engine, std::move(frontend_options));
  keep_allocator_lean();
  std::istringstream plan(format_plan(frontend.engine().plan()));
  for (std::string line; std::getline(plan, line);) {
    if (!line.empty()) log::info("{}", line);
  }
  log::info("Running on {} kernels", frontend.engine().kernels());
  if (frontend.tokenizer() != nullptr && !frontend.has_chat_template()) {
    log::info(
        "This model has no chat template, so chat requests are refused unless --chat-template gives one");
  }

  server.run(Routes(frontend, options.model), frontend.pool(), [&] {
    const std::string reach = server.is_loopback()
                                  ? fmt::format("listening on {} only; --host changes that", server.address())
                                  : "open to every machine that can reach this one";
    log::info("Serving {} at {} ({})", frontend.options().served_model_names.front(), server.url(), reach);
  });
}

}  // namespace tenon

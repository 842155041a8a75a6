#include "server/serve.h"

#include <cstdlib>
#include <sstream>
#include <thread>

#include "base/log.h"
#include "comm/job/job.h"
#include "frontend/telemetry/stats_logger.h"
#include "plan/report_text.h"
#include "server/http.h"
#include "server/routes.h"

namespace tenon {
namespace {

// Runs a server, so that it answers while this thread loads the model.
class NetworkThread {
 public:
  explicit NetworkThread(HttpServer& server)
      : server_(server), thread_([&server] {
          // Nothing is lost: a download resumes, and no request has been taken.
          if (server.run() != HttpServer::Exit::kWhileLoading) return;
          if (Job* job = Job::current()) job->leave();
          std::_Exit(EXIT_SUCCESS);
        }) {}
  ~NetworkThread() { server_.abandon(); }
  NetworkThread(const NetworkThread&) = delete;
  NetworkThread& operator=(const NetworkThread&) = delete;

  void join() { thread_.join(); }

 private:
  HttpServer& server_;
  std::jthread thread_;
};

void log_loaded(const Frontend& frontend) {
  std::istringstream plan(format_plan(frontend.engine().plan()));
  for (std::string line; std::getline(plan, line);) {
    if (!line.empty()) log::info("{}", line);
  }
  log::info("Running on {} kernels", frontend.engine().kernels());
  if (frontend.tokenizer() != nullptr && !frontend.has_chat_template() &&
      frontend.task() == Task::kGenerate) {
    log::info(
        "This model has no chat template, so chat requests are refused unless --chat-template gives one");
  }
}

// Every request has been cancelled, so the engine either comes to rest or is found to have stalled.
void wait_for_rest(const Engine& engine) {
  for (; engine.healthy(); std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
    if (const EngineStats stats = engine.stats(); stats.running + stats.waiting == 0) return;
  }
  if (!engine.stalled()) throw Error("the engine had failed before the server stopped");
  log::error("Exiting without waiting for the stalled engine");
  std::_Exit(EXIT_FAILURE);
}

}  // namespace

void with_routes(ModelFolders found, const ServerOptions& options, const RoutesUser& use) {
  const ServeOptions& served = found.options;
  std::vector<std::string>& names = found.options.frontend.served_model_names;
  if (names.empty()) names = {served.model};
  const Frontend frontend(found.model, found.tokenizer, served.engine, served.frontend);
  keep_allocator_lean();
  const Routes routes(frontend, served.model, options);
  log_loaded(frontend);
  use(frontend, routes);
  wait_for_rest(frontend.engine());
}

void serve(const ServerOptions& options, const std::function<ModelFolders()>& gather) {
  // First, so that a busy port is reported before a long load, and so that it outlives the engine's wake-ups.
  HttpServer server(options);
  NetworkThread network(server);

  with_routes(gather(), options, [&](const Frontend& frontend, const HttpHandler& routes) {
    std::optional<StatsLogger> stats;
    if (options.log_stats) stats.emplace(frontend.metrics());
    server.open(routes, frontend.pool(), options.body_limit(frontend.task() == Task::kTranscribe), [&] {
      log::info("Serving {} at {} ({})", frontend.model_name(), server.url(), server.reach());
    });
    network.join();
  });
}

}  // namespace tenon

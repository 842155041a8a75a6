#include "cli/batch/batch_command.h"

#include <atomic>
#include <csignal>
#include <nlohmann/json.hpp>
#include "base/log.h"
#include "cli/api_replies.h"
#include "cli/batch/batch_results.h"
#include "cli/interrupted.h"
#include "cli/json_lines.h"
#include "cli/local_model.h"
#include "comm/job/job.h"
#include "frontend/document.h"
#include "hub/names.h"
#include "hub/progress.h"
#include "server/errors.h"
#include "server/request_log.h"

namespace tenon::cli {
namespace {

constexpr size_t kFailuresShown = 10;

std::atomic<int> stop_signal = 0;

// A second signal ends the process at once.
void note_signal(int signal) {
  stop_signal = signal;
  std::signal(signal, SIG_DFL);
}

void require_file(std::string_view flag, std::string_view name) {
  if (name.starts_with("http://") || name.starts_with("https://")) {
    throw UsageError("{} takes a file, not a URL; copy it with curl", flag);
  }
}

// The route that a line asks for. Throws RequestError.
std::string route_of(const Field& line) {
  for (const char* name : {"custom_id", "url", "body"}) {
    if (!line[name]) line[name].reject("is missing");
  }
  line["custom_id"].text();
  if (hub::lower_case(line["method"].string_or("POST")) != "post") line["method"].reject("must be POST");
  if (!line["body"].is_object()) line["body"].reject_type("an object");
  if (line["body"]["stream"].boolean_or(false)) line["body"]["stream"].reject("cannot be true in a batch");
  std::string route(line["url"].text());
  if (route.starts_with("/v1/audio/")) line["url"].reject("takes an upload, so only `tenon serve` has it");
  return route;
}

// Sends lines to the model, and its replies to the results.
class BatchRun {
 public:
  BatchRun(JsonLines& lines, BatchResults& results, LocalClient& client)
      : lines_(lines), results_(results), client_(client) {}

  // False at the end of the input.
  bool post_next() {
    const std::optional<JsonLines::Line> line = lines_.next();
    if (!line) return false;
    const LineKey key{line->number, std::hash<std::string>()(line->text)};
    if (line->size > line->text.size()) {
      refuse(key, "null",
             error_response(
                 413, fmt::format("The line has {} bytes, which is more than --max-body-bytes", line->size)));
    } else if (results_.reuse(key)) {
      ++done_;
      ++reused_;
    } else {
      post(key, line->text);
    }
    return true;
  }

  uint64_t done() const { return done_; }

  void report() const {
    for (const auto& [line, message] : first_failures_) log::warning("{}", message);
    log::info("{} requests succeeded and {} failed{}", done_ - failed_, failed_,
              reused_ > 0 ? fmt::format("; {} results are from the interrupted run", reused_) : "");
  }

  bool all_failed() const { return failed_ == done_; }

 private:
  void post(LineKey key, std::string_view text) {
    std::string custom_id = "null";
    try {
      const Document document(text, "The line");
      const Field line = document.root();
      if (line["custom_id"]) custom_id = line["custom_id"].dump();
      std::string route = route_of(line);
      client_.post(
          std::move(route), line["body"].dump(),
          [this, key, custom_id](const LocalClient::Reply& reply) { record(key, custom_id, reply); });
    } catch (const RequestError& error) {
      // The parser has seen only this line, and would call it the first.
      constexpr std::string_view kFirstLine = "at line 1, column";
      std::string message = error.what();
      if (const size_t at = message.find(kFirstLine); at != std::string::npos)
        message.replace(at, kFirstLine.size(), "at column");
      refuse(key, custom_id, error_response(400, message, error.field()));
    }
  }

  void refuse(LineKey key, std::string_view custom_id, HttpResponse response) {
    record(key, custom_id, {.response = std::move(response), .request_id = random_id()});
  }

  // `custom_id` is JSON.
  void record(LineKey key, std::string_view custom_id, const LocalClient::Reply& reply) {
    const HttpResponse& response = reply.response;
    const bool succeeded = response.status == 200;
    const bool has_body = succeeded && response.content_type == "application/json";
    results_.add(
        key,
        fmt::format(
            R"({{"id":"{}","custom_id":{},"response":{{"status_code":{},"request_id":"{}","body":{}}},"error":{}}})"
            "\n",
            key.id(), custom_id, response.status, reply.request_id,
            has_body ? std::string_view(response.body) : "null",
            succeeded ? "null" : note_failure(key.number, response.body)));
    ++done_;
  }

  // The route's error, with the line's number in its message.
  std::string note_failure(uint64_t line, std::string_view body) {
    Json error = parse_json(body, "an error");
    const std::string message = fmt::format("Line {}: {}", line, text_at(error, "/error/message"));
    error["error"]["message"] = message;
    ++failed_;
    first_failures_[line] = message;
    if (first_failures_.size() > kFailuresShown) first_failures_.erase(std::prev(first_failures_.end()));
    return error.dump();
  }

  JsonLines& lines_;
  BatchResults& results_;
  LocalClient& client_;
  uint64_t done_ = 0;
  uint64_t failed_ = 0;
  uint64_t reused_ = 0;
  std::map<uint64_t, std::string> first_failures_;  // by line
};

void answer_all(const BatchOptions& options, const LocalModel& model, JsonLines& lines,
                BatchResults& results) {
  const uint64_t total = lines.count();
  std::signal(SIGINT, note_signal);
  std::signal(SIGTERM, note_signal);
  Job::Lease stop_requests;
  if (Job* job = Job::current()) stop_requests = job->on_stop_request([] { stop_signal = SIGTERM; });

  BatchRun run(lines, results, model.client);
  {
    hub::Progress progress("Requests", total, true, hub::Progress::Unit::kItems);
    const auto on_turn = [&] {
      if (const int signal = stop_signal; signal != 0) {
        const std::string kept = results.partial_path().string();
        throw Interrupted(
            signal,
            fmt::format("stopped after {} of {} requests{}", run.done(), total,
                        kept.empty() || run.done() == 0
                            ? ""
                            : fmt::format(", whose results are in {}; --resume goes on from them", kept)));
      }
      if (run.done() < total) progress.update(run.done());
    };
    model.run(options.max_inflight, [&] { return run.post_next(); }, on_turn);
    progress.update(total);
  }
  results.finish();
  run.report();
  if (run.all_failed()) throw Error("no request succeeded; {} has the errors", options.output_file);
}

}  // namespace

void run_batch(const BatchOptions& options, std::span<const std::string> flags) {
  require_file("--input-file", options.input_file);
  require_file("--output-file", options.output_file);
  std::optional<JsonLines> lines;
  std::optional<BatchResults> results;
  const auto open_files = [&](const ServeSettings& settings) {
    lines.emplace(options.input_file, settings.serve.server.body_limit());
    results.emplace(options.output_file, options.input_file, options.resume);
  };
  with_local_model(flags, open_files,
                   [&](const LocalModel& model) { answer_all(options, model, *lines, *results); });
}

}  // namespace tenon::cli

#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>
#include "cli/bench/datasets.h"
#include "cli/bench/serve_report.h"

namespace tenon::cli {

// Named after the flags.
struct ServeBenchOptions {
  DatasetOptions dataset{.name = "random"};
  ReportOptions report;

  std::string backend = "openai";
  std::string base_url;
  std::string host = "127.0.0.1";
  int port = 8000;
  std::string endpoint;  // empty: the backend's
  std::map<std::string, std::string> headers;
  bool insecure = false;
  int ready_check_timeout_sec = 0;

  std::string model;  // empty: the server's first
  std::string served_model_name;
  std::string tokenizer;
  bool skip_tokenizer_init = false;

  double burstiness = 1;
  bool ignore_eos = false;
  std::map<std::string, double> sampling;  // by the request's field
  std::string extra_body = "{}";

  bool disable_tqdm = false;
  bool save_result = false;
  bool append_result = false;
  std::string result_dir;
  std::string result_filename;
  std::string label;
  std::map<std::string, std::string> metadata;
};

// Measures a running server of the OpenAI API. Throws Error, after its report, if no request succeeds.
void bench_serve(ServeBenchOptions options);

}  // namespace tenon::cli

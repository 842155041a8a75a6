#include "cli/tool_flags.h"

#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <memory>
#include "base/error.h"
#include "cli/batch/batch_command.h"
#include "cli/bench/engine_bench.h"
#include "cli/bench/serve_bench.h"

namespace tenon::cli {
namespace {

using Names = std::initializer_list<const char*>;

// vLLM's flags that Tenon lacks get a better answer than "not expected".
void refuse(CLI::App& command, Names names, const char* reason) {
  for (const char* name : names) {
    command.add_flag(name)->group("")->each(
        [=](const std::string&) { throw UsageError("{} is not supported: {}", name, reason); });
  }
}

// Those that cannot change the result.
void ignore(CLI::App& command, Names names) {
  for (const char* name : names) command.add_option(name)->expected(0, 1)->group("");
}

// Whatever it does not know is left for the table of `tenon serve`.
CLI::App& add_with_model(CLI::App& parent, const char* name, const char* description) {
  CLI::App& command = *parent.add_subcommand(name, description)->allow_extras();
  command.footer("The model and every other flag are as for `tenon serve`.");
  command.option_defaults()->always_capture_default();
  return command;
}

template <typename Number>
CLI::Option* add_number(CLI::App& command, const char* name, Number& value, int least, const char* help) {
  constexpr int kMost = 100'000'000;
  return command.add_option(name, value, help)->check(CLI::Range(least, kMost).description(""));
}

void add_batch(CLI::App& app) {
  CLI::App& command = add_with_model(app, "run-batch", "Answer a file of requests in OpenAI's batch format");
  const auto options = std::make_shared<BatchOptions>();
  command.add_option("-i,--input-file", options->input_file, "The requests, one on each line")->required();
  command.add_option("-o,--output-file", options->output_file, "Where the results go")->required();
  command.add_flag("--resume", options->resume, "Go on from the results of an interrupted run");
  add_number(command, "--max-inflight", options->max_inflight, 0,
             "The most requests open at once; 0 keeps the engine full");
  ignore(command, {"--output-tmp-dir"});
  refuse(command, {"--enable-metrics", "--url"}, "a batch opens no port");
  command.callback([&command, options] { run_batch(*options, command.remaining()); });
}

// For a flag that takes words such as KEY=VALUE.
template <typename Value>
void add_pairs(CLI::App& command, const char* name, char separator, std::map<std::string, Value>& pairs,
               const char* help) {
  const auto take = [&pairs, name, separator](const std::vector<std::string>& words) {
    for (const std::string& word : words) {
      const size_t at = word.find(separator);
      if (at == std::string::npos ||
          !CLI::detail::lexical_cast(word.substr(at + 1), pairs[word.substr(0, at)])) {
        throw UsageError("{} takes words of the form KEY{}VALUE", name, separator);
      }
    }
  };
  command.add_option_function<std::vector<std::string>>(name, take, help)->take_all();
}

void add_dataset(CLI::App& command, DatasetOptions& data) {
  command.add_option("--dataset-name", data.name, "random, sharegpt, or custom for a JSONL file of prompts");
  command.add_option("--dataset-path", data.path, "The file of sharegpt or custom");
  add_number(command, "--num-prompts", data.num_prompts, 1, "How many requests to measure");
  add_number(command, "--num-warmups", data.num_warmups, 0, "How many to send before those");
  add_number(command, "--input-len,--random-input-len", data.input_len, 1, "The tokens of a random prompt");
  add_number(command, "--output-len,--random-output-len,--sharegpt-output-len,--custom-output-len",
             data.output_len, -1, "The tokens of a reply; by default 128, ShareGPT's own, or 256 for custom");
  add_number(command, "--random-prefix-len,--prefix-len", data.prefix_len, 0,
             "Further tokens that all random prompts begin with");
  command.add_option("--random-range-ratio", data.range_ratio,
                     "How far random lengths vary either way, as a share");
  command.add_flag("--disable-shuffle", data.disable_shuffle, "Keep a file's order");
  command.add_flag("--no-oversample", data.no_oversample,
                   "Send fewer requests rather than repeat a file's prompts");
  command.add_flag("--skip-chat-template", data.skip_chat_template, "Send custom prompts as they are");
  refuse(command,
         {"--hf-name", "--hf-split", "--hf-subset", "--hf-output-len", "--random-batch-size",
          "--enable-multimodal-chat"},
         "the data sets are random, sharegpt and custom, with one text in each request");
}

void refuse_in_bench(CLI::App& command) {
  refuse(command, {"--profile"}, "Tenon has no built-in profiler");
  refuse(command, {"--use-beam-search", "--lora-path", "--lora-assignment"},
         "`tenon bench` samples from one model");
}

void add_server_address(CLI::App& command, ServeBenchOptions& options) {
  command.add_option("--backend", options.backend,
                     "openai or vllm for completions, openai-chat, or openai-embeddings");
  command.add_option("--base-url", options.base_url, "The server's address, in place of --host and --port");
  command.add_option("--host", options.host, "The server's host");
  command.add_option("--port", options.port, "The server's port")
      ->check(CLI::Range(1, 65535).description(""));
  command.add_option("--endpoint", options.endpoint, "The route; by default the backend's");
  add_pairs(command, "--header", '=', options.headers, "Headers for each request, as KEY=VALUE");
  command.add_flag("--insecure", options.insecure, "Accept any certificate");
  add_number(command, "--ready-check-timeout-sec", options.ready_check_timeout_sec, 0,
             "How long to wait for the server to list its models");
  command.add_option("--model", options.model, "The model; by default the server's first");
  command.add_option("--served-model-name", options.served_model_name,
                     "Its name in requests, if that differs");
  command.add_option("--tokenizer", options.tokenizer, "A folder or Hugging Face name; by default the model");
  command.add_flag("--skip-tokenizer-init", options.skip_tokenizer_init,
                   "Do without a tokenizer, for custom prompts");
}

void add_traffic(CLI::App& command, ServeBenchOptions& options) {
  command.add_option("--request-rate", options.report.request_rate,
                     "Requests a second; inf sends them all at once");
  command.add_option("--burstiness", options.burstiness,
                     "1 is a Poisson process, less is burstier, and inf is even");
  add_number(command, "--max-concurrency", options.report.max_concurrency, 1,
             "The most requests open at once");
  command.add_option("--seed", options.dataset.seed, "Of the prompts and their times");
  command.add_flag("--ignore-eos", options.ignore_eos,
                   "Have every reply reach its length, as random ones always do");
  for (const std::string field : {"temperature", "top_p", "top_k", "min_p", "frequency_penalty",
                                  "presence_penalty", "repetition_penalty", "logprobs"}) {
    std::string name = "--" + field;
    std::ranges::replace(name, '_', '-');
    command.add_option_function<double>(
        name, [&options, field](double value) { options.sampling[field] = value; },
        "Sets that field of each request");
  }
  command.add_option("--extra-body", options.extra_body, "A JSON object of further fields; null removes one");
}

void add_results(CLI::App& command, ServeBenchOptions& options) {
  ReportOptions& report = options.report;
  command
      .add_option("--percentile-metrics", report.percentile_metrics,
                  "Which of ttft, tpot, itl and e2el to report")
      ->delimiter(',')
      ->take_all()
      ->default_str("ttft,tpot,itl");
  command.add_option("--metric-percentiles", report.metric_percentiles, "Their percentiles")
      ->delimiter(',')
      ->take_all()
      ->default_str("99");
  add_pairs(command, "--goodput", ':', report.goodput,
            "Bounds in milliseconds for a good request, such as ttft:500 tpot:50");
  command.add_flag("--disable-tqdm", options.disable_tqdm, "Show no progress");
  command.add_flag("--save-result", options.save_result, "Write the result as JSON");
  command.add_flag("--append-result", options.append_result, "Add it to the file as a line");
  command.add_flag("--save-detailed", report.save_detailed, "Include each request's times, text and error");
  command.add_option("--result-dir", options.result_dir, "The file's folder");
  command.add_option("--result-filename", options.result_filename,
                     "Its name; by default one made from the run");
  command.add_option("--label", options.label, "A name for the run");
  add_pairs(command, "--metadata", '=', options.metadata, "Further members of the result, as KEY=VALUE");
}

void add_bench_serve(CLI::App& bench) {
  CLI::App& command =
      *bench.add_subcommand("serve", "Measure a running server of the OpenAI API")->allow_extras();
  command.option_defaults()->always_capture_default();
  const auto options = std::make_shared<ServeBenchOptions>();
  add_server_address(command, *options);
  add_dataset(command, options->dataset);
  add_traffic(command, *options);
  add_results(command, *options);
  ignore(command, {"--trust-remote-code", "--tokenizer-mode", "--request-id-prefix"});
  refuse_in_bench(command);
  command.callback([&command, options] {
    // Its value may be a secret.
    for (const std::string& word : command.remaining()) {
      if (word.starts_with('-'))
        throw UsageError("{} is not supported; see `tenon bench serve --help`",
                         word.substr(0, word.find('=')));
    }
    if (command.remaining_size() > 0)
      throw UsageError("`tenon bench serve` takes only flags; the model follows --model");
    bench_serve(*options);
  });
}

CLI::App& add_engine_bench(CLI::App& bench, const char* name, const char* description,
                           EngineBenchOptions& options) {
  CLI::App& command = add_with_model(bench, name, description);
  add_number(command, "--n", options.n, 1, "Replies to each prompt");
  command.add_option("--output-json", options.output_json, "A file for the result");
  refuse_in_bench(command);
  refuse(command, {"--disable-detokenize"}, "--skip-tokenizer-init leaves out the text");
  return command;
}

void add_bench_throughput(CLI::App& bench) {
  const auto options = std::make_shared<EngineBenchOptions>();
  CLI::App& command =
      add_engine_bench(bench, "throughput", "Measure how fast a model gets through many prompts", *options);
  add_dataset(command, options->dataset);
  command.add_option("--backend")->check(CLI::IsMember({"vllm", "tenon"}))->group("");
  ignore(command, {"--async-engine"});
  command.callback([&command, options] { bench_throughput(*options, command.remaining()); });
}

void add_bench_latency(CLI::App& bench) {
  const auto options = std::make_shared<EngineBenchOptions>();
  DatasetOptions& data = options->dataset = {.num_prompts = 8, .input_len = 32, .output_len = 128};
  CLI::App& command =
      add_engine_bench(bench, "latency", "Measure how long a model takes over one batch", *options);
  add_number(command, "--batch-size", data.num_prompts, 1, "The prompts in the batch");
  add_number(command, "--input-len", data.input_len, 1, "The tokens of each");
  add_number(command, "--output-len", data.output_len, 1, "The tokens of each reply")->default_str("128");
  add_number(command, "--num-iters-warmup", options->num_iters_warmup, 0, "Rounds that are not measured");
  add_number(command, "--num-iters", options->num_iters, 1, "Rounds that are");
  command.callback([&command, options] { bench_latency(*options, command.remaining()); });
}

}  // namespace

void add_tool_commands(CLI::App& app) {
  add_batch(app);
  CLI::App& bench =
      *app.add_subcommand("bench", "Measure a server or a model")->require_subcommand(0, 1)->prefix_command();
  add_bench_serve(bench);
  add_bench_throughput(bench);
  add_bench_latency(bench);
  bench.callback([&bench] {
    if (bench.get_subcommands().empty())
      throw UsageError("`tenon bench` is followed by serve, throughput or latency");
  });
  for (CLI::App* command : bench.get_subcommands({})) command->prefix_command(false);
}

}  // namespace tenon::cli

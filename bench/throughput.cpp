// Times prefill and decode through the whole engine, scheduler and sampler included.
//
//   tenon_bench MODEL_FOLDER [--threads N] [--prompt P] [--generate G] [--streams S] [--dtype T]
//               [--ranks R] [--load-format dummy] [--device cuda] [--quantization int8|int4|fp8]
//               [--kv-cache-dtype fp8|int8]

#include <fmt/core.h>

#include "base/error.h"
#include "base/machine.h"
#include "engine/engine.h"
#include "flags.h"
#include "ranks/devices.h"
#include "rates.h"

namespace tenon::bench {
namespace {

// The one of `choices` that a flag names, if it is given.
template <typename Choice>
std::optional<Choice> chosen(std::span<char*> arguments, std::string_view name,
                             std::initializer_list<Choice> choices) {
  const std::string value = flag(arguments, name, "");
  for (const Choice choice : choices) {
    if (name_of(choice) == value) return choice;
  }
  if (!value.empty()) throw UsageError("{} cannot be {}", name, value);
  return std::nullopt;
}

void run(std::span<char*> arguments) {
  if (arguments.size() < 2) throw UsageError("give the model's folder");
  const auto number = [&](std::string_view name, int fallback) {
    return std::stoi(flag(arguments, name, std::to_string(fallback)));
  };
  const bool dummy = flag(arguments, "--load-format", "") == "dummy";
  const bool on_gpu = flag(arguments, "--device", "") == "cuda";
  EngineOptions options{.dtype = parse_dtype(flag(arguments, "--dtype", "auto")),
                        .kv_cache_dtype = chosen(arguments, "--kv-cache-dtype", {DType::kFp8, DType::kInt8}),
                        .quantization = chosen(arguments, "--quantization",
                                               {Quantization::kInt8, Quantization::kInt4, Quantization::kFp8})
                                            .value_or(Quantization::kOff),
                        .load_format = dummy ? LoadFormat::kDummy : LoadFormat::kSafetensors,
                        .max_model_len = EngineOptions::kLongestThatFits,
                        .device = on_gpu ? Device::kCuda : Device::kCpu,
                        .tensor_parallel_size = number("--ranks", 1),
                        .threads = number("--threads", usable_cores())};
  options.max_num_seqs = std::max(options.max_num_seqs, number("--streams", 1));
  settle_devices(options, true);
  Engine engine(arguments[1], options);
  measure(engine, {.prompt = 64, .generate = 4, .streams = 1}, 1);
  const Rates rates =
      measure(engine, {number("--prompt", 512), number("--generate", 0), number("--streams", 1)}, 2);
  fmt::print("{{\"prefill_tokens_per_s\": {:.2f}, \"decode_tokens_per_s\": {:.2f}}}\n", rates.prefill,
             rates.decode);
}

}  // namespace
}  // namespace tenon::bench

int main(int argc, char** argv) { return tenon::bench::run_program(tenon::bench::run, argc, argv); }

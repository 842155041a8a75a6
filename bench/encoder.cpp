// Times a model's encoder and projector on its largest piece, with dummy weights.
//
//   tenon_encoder MODEL_FOLDER [--threads N] [--dtype T] [--repeats R] [--side S]
//
// If pieces have any size, it takes a square one of S tokens on a side.

#include <fmt/core.h>

#include <chrono>

#include "base/error.h"
#include "base/machine.h"
#include "base/random.h"
#include "checkpoint/dummy_weights.h"
#include "flags.h"
#include "models/passes.h"
#include "ranks/host_ranks.h"
#include "ranks/self_check.h"

namespace tenon::bench {
namespace {

void run(std::span<char*> arguments) {
  if (arguments.size() < 2) throw UsageError("give a model's folder");
  // The decoder is not timed, so one layer of it is enough.
  const Model model = read_model(
      Config::read(arguments[1], R"({"decoder_layers": 1, "text_config": {"num_hidden_layers": 1}})"));
  if (!model.encoder) throw UsageError("{} has no encoder", arguments[1]);
  const int side = std::stoi(flag(arguments, "--side", "16"));
  const EngineOptions options{
      .dtype = parse_dtype(flag(arguments, "--dtype", "auto")),
      .max_model_len = model.encoder->spec.has_any_size() ? side * side : 16,
      .threads = std::stoi(flag(arguments, "--threads", std::to_string(usable_cores())))};
  const Plan plan = make_plan(model, options, this_host());
  HostRanks ranks(plan, DummyWeights(0), &choose_kernels(plan));

  const MediaSpec& spec = model.encoder->spec;
  const Piece piece = spec.has_any_size() ? Piece{side * side, side}
                                          : Piece{spec.is_audio() ? spec.max_frames : spec.max_tiles};
  const std::vector<BlockId> blocks =
      list_of({0, ceil_div(plan.bounds.encoder.features, plan.bounds.feature_block_rows)});
  std::vector<float> values(spec.values_of(piece));
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(random_at(0, i) % 256) / 128 - 1;
  const auto encode = [&] {
    ranks.encode(std::array{EncoderPass{blocks, model.encoder->arrange(piece, values)}});
  };

  encode();
  const int repeats = std::stoi(flag(arguments, "--repeats", "1"));
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < repeats; ++i) encode();
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  fmt::print("{{\"seconds\": {}}}\n", time.count() / repeats);
}

}  // namespace
}  // namespace tenon::bench

int main(int argc, char** argv) { return tenon::bench::run_program(tenon::bench::run, argc, argv); }

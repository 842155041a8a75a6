// Times an engine with adapters on every linear layer against one without, in alternating rounds.
//
//   tenon_adapters MODEL_FOLDER SCRATCH_FOLDER [--threads N] [--rounds R] [--quantization int4] [--generate
//   G]
//
// Weights are dummies. It prints each round's rates as JSON.

#include <fstream>
#include <nlohmann/json.hpp>

#include "backend/adapter_slots.h"
#include "base/digest.h"
#include "base/json.h"
#include "base/machine.h"
#include "checkpoint/dummy_weights.h"
#include "flags.h"
#include "plan/plan.h"
#include "ranks/load/open_weights.h"
#include "rates.h"

namespace tenon::bench {
namespace {

namespace fs = std::filesystem;

constexpr int kStreams = 16;
constexpr int kAdapters = 8;
constexpr int kRank = 16;

// As peft saves target_modules="all-linear".
void write_adapter(const fs::path& folder, const Plan& plan, int seed) {
  std::map<std::string, AdaptableLayer> layers;
  add_adaptable_layers(plan.ranks.front().program, layers);
  Json header;
  std::vector<std::byte> data;
  const auto add = [&](const StoredTensor& tensor) {
    const size_t begin = data.size();
    const int64_t elements = tensor.shape[0] * tensor.shape[1];
    data.resize(begin + size_of(DType::kBF16) * elements);
    DummyWeights(seed).read(tensor, {0, elements}, &data[begin]);
    header[tensor.name] = {
        {"dtype", "BF16"}, {"shape", tensor.shape}, {"data_offsets", {begin, data.size()}}};
  };
  for (const auto& [name, layer] : layers) {
    if (layer.is_table || name == AdaptableLayer::kHead) continue;
    add({name + ".lora_A.weight", {kRank, layer.inputs}});
    add({name + ".lora_B.weight", {layer.outputs, kRank}});
  }
  fs::create_directories(folder);
  std::ofstream(folder / "adapter_config.json") << Json{{"r", kRank}, {"lora_alpha", 1}};
  const std::string text = header.dump();
  std::ofstream(folder / "adapter_model.safetensors", std::ios::binary)
      << bytes_of(uint64_t{text.size()}) << text
      << std::string_view(reinterpret_cast<const char*>(data.data()), data.size());
}

void run(std::span<char*> arguments) {
  if (arguments.size() < 3) throw UsageError("give the model's folder, and one for the adapters");
  const auto number = [&](std::string_view name, int fallback) {
    return std::stoi(flag(arguments, name, std::to_string(fallback)));
  };
  const bool is_int4 = flag(arguments, "--quantization", "") == "int4";
  EngineOptions options{.dtype = DType::kBF16,
                        .quantization = is_int4 ? Quantization::kInt4 : Quantization::kOff,
                        .load_format = LoadFormat::kDummy,
                        .max_model_len = 1024,
                        .max_num_seqs = kStreams,
                        .threads = number("--threads", usable_cores())};
  Engine plain(arguments[1], options);
  options.lora = {true, kAdapters, kRank};
  Engine adapted(arguments[1], options);

  const Plan plan = make_plan(open_model(arguments[1], options), options, this_host());
  std::vector<std::shared_ptr<const Adapter>> adapters;
  for (int seed = 0; seed < kAdapters; ++seed) {
    const fs::path folder = fs::path(arguments[2]) / std::to_string(seed);
    write_adapter(folder, plan, seed);
    adapters.push_back(adapted.load_adapter(folder));
  }
  measure(plain, {8, 2, kStreams}, 0);
  measure(adapted, {8, 2, kStreams, adapters}, 0);

  const Work decode{32, number("--generate", 64), kStreams};
  const Work prefill{256, 0, 1};
  std::vector<std::tuple<const char*, Engine*, bool>> sides{
      {"plain", &plain, false}, {"unused", &adapted, false}, {"adapted", &adapted, true}};
  Json rates;
  uint64_t seed = 0;
  for (int round = 0; round < number("--rounds", 9); ++round) {
    for (Work work : {decode, prefill}) {
      for (const auto& [name, engine, adapts] : sides) {
        work.adapters = adapts ? adapters : decltype(adapters)();
        const Rates measured = measure(*engine, work, ++seed);
        rates[work.generate > 0 ? "decode" : "prefill"][name].push_back(work.generate > 0 ? measured.decode
                                                                                          : measured.prefill);
      }
    }
    std::ranges::reverse(sides);
  }
  fmt::print("{}\n", rates.dump());
}

}  // namespace
}  // namespace tenon::bench

int main(int argc, char** argv) { return tenon::bench::run_program(tenon::bench::run, argc, argv); }

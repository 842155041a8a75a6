// `codes_probe values FOLDER RANKS` writes every quantized slice of every rank: a line "NAME FIRST COUNT STEP
// INPUTS", and then the fp32 values that those channels' codes stand for.
// `codes_probe compare FOLDER OTHER` prints what a job would say of two hosts with these checkpoints.

#include <cstdio>
#include <numeric>

#include "base/error.h"
#include "ranks/job/proof.h"
#include "ranks/load/open_weights.h"

namespace tenon {
namespace {

struct Opened {
  Opened(const std::filesystem::path& folder, int ranks) : model(read_model(Config::read(folder))) {
    options.device = Device::kCpu;
    options.tensor_parallel_size = ranks;
    plan = make_plan(model, options, {.memory_bytes = uint64_t{64} << 30, .cores = ranks});
    weights = open_weights(folder, options, model, plan);
  }

  Model model;
  EngineOptions options;
  Plan plan;
  std::unique_ptr<WeightSource> weights;
};

void write_values(const WeightSource& source, const Weight& weight, const WeightSlice& slice) {
  const WeightFormat& format = weight.format;
  const int inputs = weight.inputs;
  std::vector<float> order(inputs);
  std::iota(order.begin(), order.end(), 0.0F);
  if (format.reordered) {
    source.read({weight.slices.front().tensor.name + std::string(kOrderSuffix), {inputs}}, {0, inputs},
                reinterpret_cast<std::byte*>(order.data()));
  }
  float tensor_scale = 1;
  if (format.code == WeightFormat::Code::kNvFp4) {
    source.read({slice.tensor.name + std::string(kChannelScalesSuffix), {slice.tensor.shape.front()}}, {0, 1},
                reinterpret_cast<std::byte*>(&tensor_scale));
  }
  const WeightSource::Channels channels{slice.channels.begin * slice.step + slice.phase,
                                        slice.channels.size(), slice.step};
  std::vector<std::byte> staging(QuantizedRows{format, inputs}.row_bytes() * channels.count, std::byte{0xff});
  const QuantizedRows rows{format, inputs, staging.data()};
  TENON_ASSERT(source.read_quantized(slice.tensor, channels, rows));

  fmt::print("{} {} {} {} {}\n", slice.tensor.name, channels.first, channels.count, channels.step, inputs);
  std::vector<float> values(inputs);
  for (int row = 0; row < channels.count; ++row) {
    for (int place = 0; place < inputs; ++place) {
      const int group = place / (format.group / format.scales_in_group());
      values.at(static_cast<size_t>(order[place])) =
          rows.scales(row)[group] * tensor_scale *
          format.value_of(rows.codes(row)[place], rows.zeros(row)[group]);
    }
    for (const uint8_t padding : rows.codes(row).subspan(inputs)) TENON_ASSERT(padding == format.middle());
    TENON_ASSERT(std::fwrite(values.data(), sizeof(float), values.size(), stdout) == values.size());
  }
}

void write_values(const Opened& opened) {
  for (const Plan::Rank& rank : opened.plan.ranks) {
    for (const Weight& weight : rank.program.weights) {
      if (!weight.format.is_quantized()) continue;
      for (int expert = 0; expert < weight.experts; ++expert) {
        const Weight one = weight.of_expert(expert);
        for (const WeightSlice& slice : one.slices) write_values(*opened.weights, one, slice);
      }
    }
  }
}

void compare(const std::filesystem::path& folder, const std::filesystem::path& other_folder) {
  const Opened one(folder, 1);
  const Opened other(other_folder, 1);
  fmt::print("{}", difference(prove(folder, one.options, {&one.plan, 1}, *one.weights, 0, [] {}),
                              prove(other_folder, other.options, {&other.plan, 1}, *other.weights, 0, [] {}),
                              one.plan));
}

}  // namespace
}  // namespace tenon

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  try {
    if (std::string_view(argv[1]) == "compare") {
      tenon::compare(argv[2], argv[3]);
    } else {
      tenon::write_values(tenon::Opened(argv[2], std::stoi(argv[3])));
    }
  } catch (const tenon::Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}

#include "ranks/job/share.h"

#include <pthread.h>

#include <algorithm>
#include <future>
#include <ranges>

#include "checkpoint/adapter_weights.h"
#include "ranks/job/orders.h"

namespace tenon {

using enum Line::Topic;

template <typename Obey>
void Share::start_worker(std::string name, Line orders, Obey obey) {
  workers_.emplace_back([this, name = std::move(name), orders, obey](const std::stop_token& stop) {
    ::pthread_setname_np(::pthread_self(), name.c_str());
    try {
      while (const std::optional<wire::Bytes> order = links_.take_order(orders, stop)) {
        const Job::Lease working = job_.work();
        obey(*order);
      }
    } catch (const std::exception& error) {
      job_.fail(error.what());
    }
  });
}

Share::Share(Job& job, const PartSite& site) : job_(job), links_(job.links()), map_(site.map) {
  const Plan& plan = map_.plan();
  {
    const Job::Lease working = job.work();
    std::map<int, std::future<std::unique_ptr<Part>>> loads;
    for (int stage = 0; stage <= plan.stages(); ++stage) {
      const Range held = map_.held(job.process(), stage);
      if (held.empty()) continue;
      const auto open = plan.ranks[held.begin].device.kind == Device::kCpu ? open_cpu_part : open_gpu_part;
      loads.emplace(stage, std::async(std::launch::async, open, std::cref(site), stage));
    }
    for (auto& [stage, load] : loads) parts_.emplace(stage, load.get());
  }
  for (const auto& [stage, part] : parts_) {
    if (stage == plan.stages()) continue;
    start_worker(fmt::format("stage {}", stage), map_.line(0, kSteps, stage),
                 [this, index = stage](const wire::Bytes& order) { run_step(index, order); });
  }
  if (plan.media)
    start_worker("media", map_.line(0, kPieces), [this](const wire::Bytes& order) { encode(order); });
  if (plan.bounds.adapter_slots > 0)
    start_worker("adapters", map_.line(0, kAdapters),
                 [this](const wire::Bytes& order) { store_adapter(order); });
}

std::vector<RankProgress> Share::progress() const {
  std::vector<RankProgress> ranks;
  for (const auto& [stage, part] : parts_) part->append_progress(ranks);
  return ranks;
}

std::vector<KernelReport> Share::kernel_reports() const {
  std::vector<KernelReport> reports;
  for (const auto& [stage, part] : parts_)
    std::ranges::move(part->kernel_reports(), std::back_inserter(reports));
  return reports;
}

void Share::run_step(int stage, std::span<const std::byte> order) {
  const Line results = map_.line(0, kResults, stage);
  const std::span sampled = parts_.at(stage)->run(deserialize_step(order), [&](RowsView logits, Range rows) {
    links_.give(results, wire::pack(StepResult{rows}), Waiting::kForPeer);
    links_.give(results, std::as_bytes(std::span(logits.data, logits.stride * logits.rows)),
                Waiting::kForPeer);
  });
  links_.give(results, wire::pack(StepResult{.sampled = {sampled.begin(), sampled.end()}}),
              Waiting::kForPeer);
}

void Share::store_adapter(std::span<const std::byte> order) {
  const auto [slot, layers] = wire::unpack<AdapterOrder>(order);
  AdapterWeights weights;
  for (int layer = 0; layer < layers; ++layer) {
    const wire::Bytes message = links_.take(map_.line(0, kAdapters), Waiting::kForPeer);
    std::span<const std::byte> rest = message;
    const auto name = wire::read<std::string>(rest);
    weights.layers[name] = wire::read<AdapterWeights::Factors>(rest);
  }
  for (const auto& [stage, part] : parts_) part->store_adapter(slot, weights);
  links_.give(map_.line(0, kAdapted), {}, Waiting::kForPeer);
}

// Whether this process owes another the output of a piece that it computes.
bool Share::is_sent(int pass, int process) const {
  return map_.source_of(pass) == links_.process() && map_.reads_features(process) &&
         !map_.computes(process, pass);
}

// Whether the output has to leave the part that computes it.
bool Share::has_readers_elsewhere(int pass) const {
  for (int process = 0; process < map_.processes(); ++process) {
    if (is_sent(pass, process)) return true;
  }
  return std::ranges::any_of(parts_ | std::views::keys, [&](int stage) {
    return stage != map_.encoding_stage() && map_.reads_features(map_.held(links_.process(), stage));
  });
}

void Share::store_features(FeatureBlocks blocks, std::span<float> features, int except_stage) {
  const int width = map_.plan().bounds.feature_width;
  const RowsView rows{features.data(), static_cast<size_t>(width), static_cast<int>(features.size()) / width,
                      width};
  for (const auto& [stage, part] : parts_) {
    if (stage != except_stage) part->store_features(blocks, rows);
  }
}

void Share::encode(std::span<const std::byte> order) {
  const int own = links_.process();
  const auto pieces = wire::unpack<PieceOrder>(order);
  std::vector<EncoderPass> passes;
  std::vector<int> numbers;  // of those, in the order
  for (int pass = 0; pass < std::ssize(pieces.blocks); ++pass) {
    if (!map_.computes(own, pass)) continue;
    numbers.push_back(pass);
    passes.push_back({pieces.blocks[pass], deserialize_step(pieces.passes[pass])});
  }
  std::vector<std::vector<float>> outputs(passes.size());
  const bool to_host = std::ranges::any_of(numbers, [&](int pass) { return has_readers_elsewhere(pass); });
  if (!passes.empty()) {
    const Part::UseFeatures keep = [&](FeatureBlocks blocks, RowsView features) {
      const auto is_its_pass = [&](const EncoderPass& pass) { return pass.blocks.front() == blocks.front(); };
      std::vector<float>& made = outputs[std::ranges::find_if(passes, is_its_pass) - passes.begin()];
      made.resize(static_cast<size_t>(features.rows) * features.width);
      for (int row = 0; row < features.rows; ++row) {
        std::ranges::copy(features[row], &made[static_cast<size_t>(row) * features.width]);
      }
    };
    parts_.at(map_.encoding_stage())->encode(passes, to_host ? keep : nullptr);
  }

  // All that it sends is under way before it waits for anything, since replicas send to one another.
  std::vector<std::pair<int, Links::Request>> sends;
  for (int index = 0; index < std::ssize(passes) && to_host; ++index) {
    for (int process = 0; process < map_.processes(); ++process) {
      if (!is_sent(numbers[index], process)) continue;
      sends.emplace_back(
          process, links_.send(map_.line(process, kFeatures), std::as_bytes(std::span(outputs[index]))));
    }
    store_features(passes[index].blocks, outputs[index], map_.encoding_stage());
  }
  for (int pass = 0; pass < std::ssize(pieces.blocks) && map_.reads_features(own); ++pass) {
    if (map_.computes(own, pass)) continue;
    const Line source = map_.line(map_.source_of(pass), kFeatures);
    received_.resize(links_.await(source, Waiting::kForPeer) / sizeof(float));
    links_.take(source, std::as_writable_bytes(std::span(received_)), Waiting::kForPeer);
    store_features(pieces.blocks[pass], received_);
  }
  for (auto& [process, request] : sends) links_.complete(request, process, Waiting::kForPeer);
  links_.give(map_.line(0, kEncoded), {}, Waiting::kForPeer);
}

}  // namespace tenon


#include "comm/job/job_communicator.h"
#include "plan/processes.h"
#include "ranks/job/part.h"
#include "ranks/stage.h"

namespace tenon {
namespace {

StageMap map_of_stage(const JobMap& map, int own, int stage) {
  const bool decodes = stage < map.plan().stages();
  StageMap result{.channel = map.channel(stage),
                  .fed_by = decodes && stage > 0 ? map.feeder_of(own, stage) : kNone};
  for (int process = 0; process < map.processes(); ++process) {
    if (const Range held = map.held(process, stage); !held.empty()) {
      result.parts.push_back({process, held + -map.ranks_of(stage).begin});
    }
    if (stage + 1 < map.plan().stages() && !map.held(process, stage + 1).empty() &&
        map.feeder_of(process, stage + 1) == own) {
      result.feeds.push_back(process);
    }
  }
  return result;
}

class CpuPart final : public Part {
 public:
  CpuPart(const PartSite& site, int stage, int process, Cores cores)
      : plan_(site.map.plan()),
        is_last_(stage + 1 == plan_.stages()),
        communicator_(site.links, map_of_stage(site.map, process, stage),
                      gathered_bytes(plan_.ranks[site.map.ranks_of(stage).begin].program, plan_.bounds),
                      cores),
        stage_(plan_, site.map.held(process, stage), cores, place_on_numa_nodes(plan_, process), nullptr,
               &communicator_) {
    stage_.load(site.weights, &site.kernels);
  }

  std::span<const Sampled> run(const Step& step, const Ranks::UseLogits& use) override {
    stage_.run_body(step);
    communicator_.gather_to_first(true);
    if (is_last_) run_head_in_chunks(stage_, step, plan_.bounds.logit_rows, use);
    communicator_.gather_to_first(false);
    return {};
  }

  void encode(std::span<const EncoderPass> passes, const UseFeatures& use) override {
    stage_.encode(passes, [&](FeatureBlocks blocks, RowsView features) {
      stage_.store_features(blocks, features);
      if (use) use(blocks, features);
    });
  }
  void store_features(FeatureBlocks blocks, RowsView features) override {
    stage_.store_features(blocks, features);
  }
  void store_adapter(int slot, const AdapterWeights& weights) override {
    stage_.store_adapter(slot, weights);
  }

  void append_progress(std::vector<RankProgress>& ranks) const override { stage_.append_progress(ranks); }

 private:
  const Plan& plan_;
  bool is_last_;
  JobCommunicator communicator_;
  Stage stage_;
};

}  // namespace

std::unique_ptr<Part> open_cpu_part(const PartSite& site, int stage) {
  const int process = site.links.process();
  return std::make_unique<CpuPart>(site, stage, process, cores_of(site.map.plan(), process));
}

}  // namespace tenon

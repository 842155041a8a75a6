#pragma once

#include <map>
#include <thread>

#include "comm/job/job.h"
#include "ranks/job/part.h"

namespace tenon {

// The ranks of one replica that this process holds, carrying out the first process's orders; that one sends
// itself orders too. Each stage has a thread, and so has the encoder, so all of them can be at work at once.
class Share {
 public:
  // Loads the weights.
  Share(Job& job, const PartSite& site);

  // Any thread may ask.
  std::vector<RankProgress> progress() const;
  std::vector<KernelReport> kernel_reports() const;

 private:
  template <typename Obey>
  void start_worker(std::string name, Line orders, Obey obey);

  void run_step(int stage, std::span<const std::byte> order);
  void encode(std::span<const std::byte> order);
  void store_adapter(std::span<const std::byte> order);
  bool has_readers_elsewhere(int pass) const;
  bool is_sent(int pass, int process) const;
  void store_features(FeatureBlocks blocks, std::span<float> features, int except_stage = kNone);

  Job& job_;
  Links& links_;
  const JobMap& map_;
  std::map<int, std::unique_ptr<Part>> parts_;  // by stage
  std::vector<float> received_;

  std::vector<std::jthread> workers_;
};

}  // namespace tenon

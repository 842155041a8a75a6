#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/digest.h"
#include "base/wire.h"
#include "plan/plan.h"

namespace tenon {

// What a process is about to serve. With the same proof, two give the same bits.
struct Proof {
  std::string instruction_class;
  Digest configuration{};  // config.json, and those of the models that it names
  Digest plan{};
  std::vector<Digest> tensors;  // of samples from each, in the order of their names

  static auto fields(auto& self) {
    return std::tie(self.instruction_class, self.configuration, self.plan, self.tensors);
  }
};

// It reads at most 16 KiB of each tensor, so it tells two fine-tunes apart but may miss one damaged byte.
// `on_read` is called after each tensor.
Proof prove(const std::filesystem::path& folder, const EngineOptions& options, std::span<const Plan> replicas,
            const WeightSource& weights, int process, const std::function<void()>& on_read);

// What is wrong with `other`, to follow the name of its host; empty if nothing is.
std::string difference(const Proof& first, const Proof& other, const Plan& plan);

}  // namespace tenon

#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backend/gpu/rank.h"

namespace tenon::gpu {

// Some work that several kernels can do, set up to run outside any step. It uses the tensors, the scratch and
// the weights of the first op that does such work, and so takes no memory beyond the plan.
class Trial {
 public:
  virtual ~Trial() = default;

  Rank& rank() const { return rank_; }
  const std::string& name() const { return name_; }
  const Variants& variants() const { return variants_; }

  // How many rows stand for one of kRowRanges, or none if that range is not tried.
  int rows_for(int range) const;
  // Whether it has FP8 inputs, which wgmma sums in its own way.
  virtual bool has_fp8_inputs() const { return false; }
  // How many times it can run before it reads the same weights again.
  virtual int copies() const { return 1; }

  // With `sparse` inputs every sum on the tensor cores has one term, and so is exact.
  virtual void fill_inputs(int rows, bool sparse) = 0;
  // Without a `copy`, it also does what the op before would have done for it.
  virtual void queue(int variant, int rows, std::optional<int> copy) const = 0;
  // Without its parts.
  virtual Digest output(int rows) const = 0;

  // Gives the choices to every op that does this work.
  void settle(const KernelChoices& choices) const {
    for (KernelChoices* user : users_) *user = choices;
  }
  void add_user(KernelChoices& user) { users_.push_back(&user); }

 protected:
  Trial(Rank& rank, std::string name, const Variants& variants, int least_rows, int most_rows)
      : rank_(rank),
        name_(std::move(name)),
        variants_(variants),
        least_rows_(least_rows),
        most_rows_(most_rows) {}

 private:
  Rank& rank_;
  std::string name_;
  Variants variants_;
  int least_rows_;
  int most_rows_;
  std::vector<KernelChoices*> users_;
};

// One for each distinct product, and for each attention and sampler with more than one variant. The ranks are
// on one device, and have their weights. Products come first.
std::vector<std::unique_ptr<Trial>> trials_of(Runtime& runtime, std::span<Rank* const> ranks);

}  // namespace tenon::gpu

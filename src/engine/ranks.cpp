#include "engine/ranks.h"

#include "backend/cpu/cpu_backend.h"
#include "backend/host/sizing.h"
#include "backend/reference/reference_backend.h"
#include "base/machine.h"
#include "engine/weight_loader.h"

namespace tenon {

Ranks::Ranks(const Plan& plan, const WeightSource& weights, const cpu::Kernels* kernels)
    : plan_(plan),
      cores_(plan.threads() > usable_processors() ? Cores::kShared : Cores::kOwn),
      communicator_(static_cast<int>(plan.ranks.size()), cores_),
      threads_(static_cast<int>(plan.ranks.size()), cores_),
      pools_(plan.ranks.size()),
      backends_(plan.ranks.size()) {
  // Each rank touches its own memory first, which places it near that rank's threads.
  threads_.run([&](int index) {
    const Plan::Rank& rank = plan.ranks[index];
    ThreadPool& pool = *(pools_[index] = std::make_unique<ThreadPool>(rank.threads, cores_));
    if (kernels != nullptr) {
      backends_[index] =
          std::make_unique<CpuBackend>(rank.program, rank.layout, communicator_, *kernels, pool);
    } else {
      backends_[index] = std::make_unique<ReferenceBackend>(rank.program, rank.layout, communicator_);
    }
    load_weights(rank, weights, pool, *backends_[index]);
  });
}

void Ranks::run(const Step& step, const std::function<void(RowsView logits, Range chunk)>& use) {
  threads_.run([&](int rank) { backends_[rank]->run_body(step); });
  const auto rows = static_cast<int>(step.logit_rows.size());
  const int chunks = ceil_div(rows, plan_.bounds.logit_rows);
  for (int index = 0; index < chunks; ++index) {
    const Range chunk = share_of(rows, chunks, index);
    RowsView logits;
    threads_.run([&](int rank) {
      const RowsView result = backends_[rank]->run_head(step, chunk);
      if (rank == 0) logits = result;
    });
    use(logits, chunk);
  }
}

float* Ranks::sampler_scratch(int lane) {
  const auto& [program, layout, threads] = plan_.ranks.front();
  const size_t offset =
      layout.sampler_offset + lane * host::sampler_bytes(program.tensors[program.logits].width);
  return reinterpret_cast<float*>(backends_.front()->host_arena().data() + offset);
}

}  // namespace tenon

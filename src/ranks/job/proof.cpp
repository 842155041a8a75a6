#include "ranks/job/proof.h"

#include <algorithm>

#include "backend/gpu/plugin.h"
#include "base/files.h"
#include "checkpoint/quantized/quantized_weights.h"
#include "graph/description.h"
#include "plan/processes.h"

namespace tenon {
namespace {

constexpr int64_t kSamples = 8;
constexpr int64_t kSampleElements = 512;

// Each has kernels for several instruction sets, and those all give the same bits.
#if defined(__x86_64__)
constexpr const char* kProcessors = "x86-64 processors";
#else
constexpr const char* kProcessors = "Arm processors";
#endif

Digest digest_of_bytes(std::span<const std::byte> bytes) {
  return digest_of({{reinterpret_cast<const char*>(bytes.data()), bytes.size()}});
}

std::map<std::string, StoredTensor> tensors_by_name(const Plan& plan) {
  std::map<std::string, StoredTensor> tensors;
  for (const Plan::Rank& rank : plan.ranks) {
    for (const Weight& weight : rank.program.weights) {
      const Weight last = weight.of_expert(weight.experts - 1);
      for (const WeightSlice& slice : last.slices) {
        if (!slice.tensor.name.empty()) tensors.try_emplace(slice.tensor.name, slice.tensor);
      }
    }
  }
  return tensors;
}

WeightSource::Runs samples_of(const std::vector<int64_t>& shape) {
  int64_t elements = 1;
  for (const int64_t size : shape) elements *= size;
  if (elements <= kSamples * kSampleElements) return {0, elements};
  return {0, kSampleElements, kSamples, (elements - kSampleElements) / (kSamples - 1)};
}

// As they are stored, since one unpacked channel may need a read from every row of its tensor.
Digest sample(const QuantizedLayer& layer) {
  wire::Bytes bytes;
  for (const FileTensor* tensor : {layer.codes, layer.scales, layer.zeros}) {
    if (tensor == nullptr) continue;
    const WeightSource::Runs runs = samples_of(tensor->shape);
    const size_t run_bytes = tensor->element_bytes() * runs.length;
    for (int64_t run = 0; run < runs.count; ++run) {
      bytes.resize(bytes.size() + run_bytes);
      tensor->read(run * runs.stride, std::span(bytes).last(run_bytes));
    }
  }
  return digest_of_bytes(bytes);
}

Digest sample(const WeightSource& weights, const StoredTensor& tensor) {
  if (const auto* quantized = dynamic_cast<const QuantizedWeights*>(&weights)) {
    if (const QuantizedLayer* layer = quantized->layer(tensor.name)) return sample(*layer);
  }
  const WeightSource::Runs runs = samples_of(tensor.shape);
  wire::Bytes bytes(size_of(weights.type_of(tensor)) * runs.length * runs.count);
  weights.read(tensor, runs, bytes.data());
  return digest_of_bytes(bytes);
}

Digest digest_of_plan(const Plan& plan) {
  wire::Bytes bytes;
  const auto add = [&](const auto&... values) { (wire::write(bytes, values), ...); };
  const Bounds& bounds = plan.bounds;
  add(bounds.tokens, bounds.logit_rows, bounds.max_length, bounds.block_size, bounds.weight_type,
      bounds.cache_type, bounds.feature_blocks, bounds.encoder.features, plan.blocks, plan.pages);
  for (const auto& [program, layout, threads, device] : plan.ranks) {
    add(device.kind, device.index, layout.total_bytes(), layout.weights, layout.scratch);
    for (const RankLayout::TensorPlace& place : layout.tensors) add(place.offset, place.stride);
    for (const Op& op : program.ops) add(op.index(), describe(program, op).tensors);
  }
  return digest_of_bytes(bytes);
}

// A GPU's tensor cores round in their own way.
std::string instruction_class(DeviceId device) {
  if (device.kind == Device::kCpu) return kProcessors;
  gpu::Runtime& runtime = *gpu::find_runtime();
  return fmt::format("{} and {}{}", kProcessors, device.kind == Device::kCuda ? "sm_" : "gfx",
                     runtime.facts(device.index).capability);
}

}  // namespace

Proof prove(const std::filesystem::path& folder, const EngineOptions& options, std::span<const Plan> replicas,
            const WeightSource& weights, int process, const std::function<void()>& on_read) {
  std::string configuration = read_file(folder / "config.json");
  for (const auto& [key, linked] : options.linked_models) configuration += read_file(linked / "config.json");
  const int first = ranks_by_process(options)[process].begin;
  const size_t in_replica = replicas.front().ranks.size();
  Proof proof{instruction_class(replicas[first / in_replica].ranks[first % in_replica].device),
              digest_of({configuration})};
  for (const Plan& plan : replicas)
    proof.plan = digest_of({bytes_of(proof.plan), bytes_of(digest_of_plan(plan))});
  for (const auto& [name, tensor] : tensors_by_name(replicas.front())) {
    proof.tensors.push_back(sample(weights, tensor));
    on_read();
  }
  return proof;
}

std::string difference(const Proof& first, const Proof& other, const Plan& plan) {
  // A host that only encodes on its processors has no GPU to compare.
  const std::string& ours = first.instruction_class;
  if (other.instruction_class != ours && !ours.starts_with(other.instruction_class + " and ")) {
    return fmt::format("has {}, and the first host {}; every host must have one instruction class",
                       other.instruction_class, ours);
  }
  if (other.configuration != first.configuration) {
    return "has another checkpoint than the first host: config.json differs";
  }
  if (other.plan != first.plan)
    return "arrives at another plan than the first host; install one build on all";
  const auto differs = std::ranges::mismatch(first.tensors, other.tensors).in1;
  if (differs == first.tensors.end()) return "";
  const std::map<std::string, StoredTensor> tensors = tensors_by_name(plan);
  return fmt::format("has another checkpoint than the first host: the weights of {} differ",
                     std::next(tensors.begin(), differs - first.tensors.begin())->first);
}

}  // namespace tenon

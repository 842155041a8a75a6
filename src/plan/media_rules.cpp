#include "plan/media_rules.h"

#include <algorithm>

#include "backend/layout.h"
#include "base/bytes.h"

namespace tenon {
namespace {

constexpr int kUsualItems = 64;
// A page of Llama 3.2 Vision is 200 MiB, so a plan is held to only a few unless more are asked for.
constexpr int kUsualLeastPages = 4;
constexpr uint64_t kUsualCacheBytes = 256 * kMiB;
constexpr uint64_t kUsualMostSlots = 256;
constexpr uint64_t kCopiesInJob = 4;

std::optional<int> stated_limit(const Encoder& encoder, const EngineOptions& options) {
  const auto found = options.limit_mm_per_prompt.find(encoder.spec.modality());
  return found == options.limit_mm_per_prompt.end() ? std::nullopt : std::optional(found->second);
}

bool loads_encoder(const Model& model, const EngineOptions& options) {
  return model.encoder && stated_limit(*model.encoder, options) != 0;
}

bool encodes_on_gpus(const EngineOptions& options) {
  const std::vector<DeviceId>& apart = options.mm_encoder_devices;
  return options.device != Device::kCpu && (apart.empty() || apart.front().kind != Device::kCpu);
}

uint64_t slot_bytes(const Encoder& encoder) {
  return Bounds{.encoder = encoder.rows, .feature_width = encoder.feature_width}.slot_bytes();
}

// Enough for one output to be used while the next is made. Cross-attended ones are kept as pages instead.
int usual_slots(const Encoder& encoder, int replicas) {
  const uint64_t slot = slot_bytes(encoder);
  const uint64_t for_reuse = encoder.cross_attended ? 0 : std::min(kUsualMostSlots, kUsualCacheBytes / slot);
  return std::max(2 * replicas, static_cast<int>(for_reuse));
}

// Its lists may have grown to twice their length.
uint64_t pass_bytes(const Encoder& encoder) {
  const auto rows = static_cast<uint64_t>(std::max(encoder.rows.inputs, encoder.rows.hidden));
  return sizeof(float) * rows * (encoder.input_width + 2 * kMaxLists);
}

}  // namespace

Arrangement arrangement_of(const Model& model, const EngineOptions& options) {
  Arrangement arrangement{.ranks = options.tensor_parallel_size,
                          .stages = options.pipeline_parallel_size,
                          .quantization = options.quantization};
  if (!loads_encoder(model, options)) return arrangement;
  arrangement.has_encoder = true;
  arrangement.encoder_replicas = options.mm_encoder_tp_mode == EncoderMode::kData;
  arrangement.encoder_ranks = static_cast<int>(options.mm_encoder_devices.size());
  return arrangement;
}

std::optional<MediaRules> media_rules(const Model& model, const EngineOptions& options, const Host& host,
                                      int pass_rows) {
  if (!loads_encoder(model, options)) return std::nullopt;
  const Encoder& encoder = *model.encoder;
  const Arrangement arrangement = arrangement_of(model, options);
  const std::optional<int> stated = model.task == Task::kTranscribe ? 1 : stated_limit(encoder, options);

  MediaRules rules{.most_items = stated.value_or(kUsualItems),
                   .least_pages = encoder.cross_attended ? stated.value_or(kUsualLeastPages) : 0};
  if (arrangement.encoder_replicas) {
    rules.replicas = arrangement.encoder_ranks > 0 ? arrangement.encoder_ranks : arrangement.ranks;
  }
  rules.feature_slots = options.mm_encoder_cache_pieces.value_or(usual_slots(encoder, rules.replicas));
  if (encodes_on_gpus(options)) {
    rules.pieces_per_pass =
        std::clamp(pass_rows / encoder.rows.hidden, 1, ceil_div(rules.feature_slots, rules.replicas));
  }
  // At least two, so that one long recording does not hold up everything else.
  rules.decoding_threads = std::clamp(host.cores / 2, 2, 8);
  rules.passes = 2 * rules.pieces_at_once() + rules.decoding_threads;
  const uint64_t values = sizeof(float) * encoder.spec.values_of({encoder.spec.max_frames});
  rules.host_bytes =
      options.media_pool_bytes + rules.passes * pass_bytes(encoder) + rules.decoding_threads * values;
  // In a job, each further piece is also serialised, packed, received and unpacked, and its output waits to
  // be sent.
  if (options.hosts.size() > 1) {
    rules.host_bytes += (rules.pieces_at_once() - rules.replicas) *
                        (kCopiesInJob * pass_bytes(encoder) + slot_bytes(encoder));
  }
  return rules;
}

}  // namespace tenon

#include "plan/media_rules.h"

#include <algorithm>

#include <limits>
#include "backend/layout.h"
#include "backend/numeric.h"
#include "base/bytes.h"

namespace tenon {
namespace {

constexpr int kUsualItems = 64;
// A page of Llama 3.2 Vision is 200 MiB, so a plan is held to only a few unless more are asked for.
constexpr int kUsualLeastPages = 4;
constexpr uint64_t kUsualCacheBytes = 256 * kMiB;
constexpr uint64_t kUsualMostPieces = 256;
constexpr uint64_t kCopiesInJob = 4;
// For pieces of any size, in tokens. Beyond the most, a pass's elements could not be counted in 32 bits.
constexpr int kBlockRows = 16;
constexpr int kLeastSpareTokens = 2048;
constexpr int kMostPieceTokens = 1 << 16;
constexpr int kMostPackedPieces = 64;

std::optional<int> stated_limit(const Encoder& encoder, const EngineOptions& options) {
  const auto found = options.limit_mm_per_prompt.find(encoder.spec.modality());
  return found == options.limit_mm_per_prompt.end() ? std::nullopt : std::optional(found->second);
}

bool loads_encoder(const Model& model, const EngineOptions& options) {
  if (!model.encoder) return false;
  const auto videos = options.limit_mm_per_prompt.find("video");
  const bool allows_videos = videos == options.limit_mm_per_prompt.end() || videos->second > 0;
  return stated_limit(*model.encoder, options) != 0 ||
         (model.encoder->spec.video_frames > 0 && allows_videos);
}

bool encodes_on_gpus(const EngineOptions& options) {
  const std::vector<DeviceId>& apart = options.mm_encoder_devices;
  return options.device != Device::kCpu && (apart.empty() || apart.front().kind != Device::kCpu);
}

uint64_t output_bytes(const Encoder& encoder, int rows) {
  return Bounds{.feature_width = encoder.feature_width}.feature_bytes(rows);
}

// Its lists may have grown to twice their length.
uint64_t pass_bytes(const Encoder& encoder, EncoderRows rows) {
  return sizeof(float) * std::max(rows.inputs, rows.hidden) * (encoder.input_width + 2 * kMaxLists);
}

// The rows of a piece of any size.
EncoderRows rows_of(const Encoder& encoder, int tokens) {
  const auto [inputs, hidden, features] = encoder.rows;
  return {inputs / features * tokens, hidden / features * tokens, tokens};
}

// Sizes the encoder cache, the passes and the host's room for pieces that all count as the largest.
void size_for_fixed_pieces(const Encoder& encoder, const EngineOptions& options, int pass_rows,
                           MediaRules& rules) {
  rules.largest = encoder.rows;
  rules.block_rows = encoder.rows.features;
  const uint64_t output = output_bytes(encoder, rules.block_rows);
  // Enough for one output to be used while the next is made. Cross-attended ones are kept as pages instead.
  const uint64_t for_reuse =
      encoder.cross_attended ? 0 : std::min(kUsualMostPieces, kUsualCacheBytes / output);
  rules.feature_blocks =
      options.mm_encoder_cache_pieces.value_or(std::max(2 * rules.replicas, static_cast<int>(for_reuse)));
  rules.batch = rules.pieces_per_pass =
      std::clamp(pass_rows / encoder.rows.hidden, 1, ceil_div(rules.feature_blocks, rules.replicas));
  rules.pass_rows = rules.batch * round_up(encoder.rows.hidden, numeric::kSegment);

  rules.host_room = 2 * rules.pieces_at_once() + rules.decoding_threads;
  const uint64_t pass = pass_bytes(encoder, encoder.rows);
  const uint64_t values = sizeof(float) * encoder.spec.values_of({encoder.spec.max_frames});
  rules.host_bytes = rules.host_room * pass + rules.decoding_threads * values;
  // In a job, each further piece is also serialised, packed, received and unpacked, and its output waits to
  // be sent.
  if (options.hosts.size() > 1)
    rules.host_bytes += (rules.pieces_at_once() - rules.replicas) * (kCopiesInJob * pass + output);
}

// The same where each takes a share by its tokens. The largest is rare, so there is room for one on each
// replica, and for some small ones beside them.
void size_for_any_pieces(const Encoder& encoder, const EngineOptions& options, int length, int pass_rows,
                         MediaRules& rules) {
  const MediaSpec& spec = encoder.spec;
  const int allowed =
      options.mm_max_pixels ? *options.mm_max_pixels / (spec.tile_size * spec.tile_size) : spec.max_tiles;
  const int tokens = std::clamp(allowed, 1, std::min(length, kMostPieceTokens));
  rules.largest = rows_of(encoder, tokens);
  rules.host_room = rules.replicas * tokens + std::max(tokens / 4, kLeastSpareTokens);

  rules.block_rows = kBlockRows;
  const auto for_reuse =
      static_cast<int>(std::min(kUsualMostPieces * tokens, kUsualCacheBytes / output_bytes(encoder, 1)));
  const int64_t asked = int64_t{options.mm_encoder_cache_pieces.value_or(0)} * ceil_div(tokens, kBlockRows);
  if (asked * kBlockRows > std::numeric_limits<int>::max()) {
    throw UsageError("--mm-encoder-cache-pieces {} is too many for pieces of {} tokens",
                     *options.mm_encoder_cache_pieces, tokens);
  }
  rules.feature_blocks =
      asked > 0 ? static_cast<int>(asked) : ceil_div(std::max(rules.host_room, for_reuse), kBlockRows);
  rules.batch = std::max(1, pass_rows / rules.largest.hidden);
  rules.pass_rows = std::min(pass_rows, rules.batch * rules.largest.hidden);
  rules.pieces_per_pass = std::clamp(rules.pass_rows / numeric::kSegment, 1, kMostPackedPieces);

  rules.host_bytes = pass_bytes(encoder, rows_of(encoder, rules.host_room)) +
                     sizeof(float) * spec.values_of({.length = rules.host_room, .frames = spec.video_frames});
  if (options.hosts.size() > 1) {
    const uint64_t pass = pass_bytes(encoder, rules.largest);
    rules.host_bytes += (kCopiesInJob * pass + output_bytes(encoder, tokens)) * rules.replicas * rules.batch;
  }
}

}  // namespace

Arrangement arrangement_of(const Model& model, const EngineOptions& options) {
  Arrangement arrangement{.ranks = options.tensor_parallel_size,
                          .stages = options.pipeline_parallel_size,
                          .quantization = options.quantization};
  if (const SpeculationOptions& speculation = options.speculation; speculation.uses_head()) {
    arrangement.has_draft_head = true;
    arrangement.draft_quantization =
        speculation.quantization != Quantization::kOff ? speculation.quantization : options.quantization;
  }
  if (!loads_encoder(model, options)) return arrangement;
  arrangement.has_encoder = true;
  arrangement.encoder_replicas = options.mm_encoder_tp_mode == EncoderMode::kData;
  arrangement.encoder_ranks = static_cast<int>(options.mm_encoder_devices.size());
  return arrangement;
}

std::optional<MediaRules> media_rules(const Model& model, const EngineOptions& options, const Host& host,
                                      int length, int pass_rows) {
  if (!loads_encoder(model, options)) return std::nullopt;
  const Encoder& encoder = *model.encoder;
  const Arrangement arrangement = arrangement_of(model, options);
  const std::optional<int> stated = model.task == Task::kTranscribe ? 1 : stated_limit(encoder, options);

  MediaRules rules{.most_items = stated.value_or(kUsualItems),
                   .least_pages = encoder.cross_attended ? stated.value_or(kUsualLeastPages) : 0};
  if (arrangement.encoder_replicas) {
    rules.replicas = arrangement.encoder_ranks > 0 ? arrangement.encoder_ranks : arrangement.ranks;
  }
  // At least two, so that one long recording does not hold up everything else.
  rules.decoding_threads = std::clamp(host.cores / 2, 2, 8);
  if (!encodes_on_gpus(options)) pass_rows = 0;
  if (encoder.spec.has_any_size()) {
    size_for_any_pieces(encoder, options, length, pass_rows, rules);
  } else {
    size_for_fixed_pieces(encoder, options, pass_rows, rules);
  }
  rules.host_bytes += options.media_pool_bytes;
  return rules;
}

}  // namespace tenon

#pragma once

#include <span>

#include "models/model.h"
#include "nn/encoder.h"

// Whisper's encoder, which Ultravox uses too. It takes a piece of any length.
namespace tenon {

struct WhisperEncoderConfig {
  // Its convolutions are this wide, and the second has a stride of 2.
  static constexpr int kWindow = 3;
  // It takes the pass's lists before this one.
  static constexpr ListId kFreeList = 2;

  int mel_bins = 0;
  int positions = 0;
  int layers = 0;
  EncoderLayerConfig layer;

  int max_frames() const { return 2 * positions; }
  int input_width() const { return kWindow * mel_bins; }
};

WhisperEncoderConfig read_whisper_encoder(const Config& config);

// Attention as all of Whisper's layers have it. `key` gives the number of heads.
AttentionConfig read_whisper_attention(const Config& config, const std::string& key, int width);

// A hidden row for every two frames.
Tensor whisper_encoder(const Scope& scope, const WhisperEncoderConfig& config);

// The pass has as many features as hidden rows.
Step arrange_frames(const WhisperEncoderConfig& config, int frames, std::span<const float> mel);

}  // namespace tenon

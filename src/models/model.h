#pragma once

#include <string>

#include "base/dtype.h"
#include "checkpoint/config.h"
#include "media/spec.h"
#include "models/alignment.h"
#include "models/pooling.h"
#include "models/task.h"
#include "nn/draft_head.h"
#include "nn/heads.h"
#include "nn/scope.h"

namespace tenon {

class QuantizationConfig;

// A model's image or audio encoder, with its projector.
struct Encoder {
  MediaSpec spec;
  EncoderRows rows;  // for the largest piece
  int input_width = 0;
  int feature_width = 0;
  // Whether the decoder attends to the features. Otherwise they take the place of tokens.
  bool cross_attended = false;
  Forward forward;
  // The pass for one piece, from values laid out as `spec` says.
  std::function<Step(Piece piece, std::span<const float> values)> arrange;
  // Whether a piece's tokens see one another, in the layers that allow it.
  bool is_seen_whole = false;
};

// What a model that sees a text both ways, and so can only pool, offers for that.
struct TextEncoder {
  int segments = 0;                      // the entries of its table of segment ids, if it has one
  std::optional<TokenId> padding_token;  // see Pooling
  // Its checkpoints' heads for so many labels: of a text, and of each token.
  std::function<Pooler(int labels)> classifier;
  std::function<Pooler(int labels)> token_classifier;
};

// Tensors that a checkpoint may leave to the model which its configuration names for a part.
struct LinkedPart {
  std::string config_key;
  std::vector<Alias> aliases;  // all for one prefix
};

// All that is known of a model from its configuration.
struct Model {
  int vocab_size = 0;
  int max_length = 0;
  Forward forward;
  // With longrope: the most tokens that a sequence has while it takes the short factors.
  std::optional<int> short_rope_length;
  bool ties_embeddings = false;
  std::string architecture;
  DType dtype = DType::kF32;  // the checkpoint's; an architecture sets it for those that name none
  Task task = Task::kGenerate;

  std::optional<Encoder> encoder;
  int input_only_tokens = 0;  // ids past the vocabulary that have an embedding and no logit
  std::vector<Alias> aliases;
  std::vector<LinkedPart> linked_parts;
  std::vector<StackedTensor> stacked_tensors;
  std::vector<CacheGroup> cache_groups{CacheGroup{}};
  std::vector<std::string> unused;  // parts of the names of tensors that checkpoints hold and nothing needs

  // Of a checkpoint that is quantized already: its method, and the format of each matrix.
  Quantization quantization = Quantization::kOff;
  std::function<WeightFormat(const StoredTensor& tensor, int inputs)> stored_format;
  std::shared_ptr<const QuantizationConfig> quantization_config;

  // Its residual stream's width, and its layers, which are 0 unless it calls feed_draft_head().
  int trunk_width = 0;
  int trunk_layers = 0;
  std::optional<DraftHead> mtp;         // the one that its checkpoints hold
  std::optional<DraftHead> draft_head;  // the one that is to run

  std::optional<TextEncoder> text_encoder;
  // See with_pooling().
  std::optional<Pooling> pooling;
  std::optional<int> usual_length;          // if it is below max_length
  std::vector<std::string> module_folders;  // within its own; the names of their tensors begin with theirs

  Alignment alignment;
};

// Throws ModelError if the architecture is unsupported or the configuration is wrong.
Model read_model(const Config& config);

// The same for weights that are in `folder`. If they have a head of their own, it is used whatever the
// configuration says.
Model read_model(const Config& config, const std::filesystem::path& folder);

// The text model that a multimodal one holds in text_config, with its weights under language_model. It takes
// features in place of tokens. The first of `types` is assumed if it names none.
Model read_language_model(const Config& config,
                          const std::vector<std::string>& types = {"llama", "mistral", "qwen2", "qwen3"});

}  // namespace tenon

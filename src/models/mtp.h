#pragma once

#include <string>
#include "models/llama.h"
#include "nn/draft_head.h"

namespace tenon {

// Where a checkpoint keeps its layer for multi-token prediction. All but `scope` are within that.
struct MtpNames {
  std::string scope;
  std::string layer;
  std::string embedding_norm;
  std::string hidden_norm;
  std::string projection;  // of those two, joined in that order
  std::string final_norm;
};

// One more layer of the model, with full attention and the feed-forward part of a layer `index`. It reads the
// model's last hidden state, and shares its embedding and its vocabulary.
DraftHead mtp_head(LlamaConfig config, int index, const MtpNames& names, CacheGroup group);

}  // namespace tenon

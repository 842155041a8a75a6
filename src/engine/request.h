#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/token.h"
#include "media/item.h"
#include "sampling/params.h"

namespace tenon {

class Adapter;

using RequestId = uint64_t;

enum class FinishReason {
  kStop,      // the last token is a stop token
  kLength,    // max_tokens or the model's maximum length
  kAbort,     // cancelled, or the engine is shutting down
  kError,     // the engine failed
  kBadMedia,  // an image or a clip could not be decoded; this comes before any token
};

// What a request for one token wants of the model's Alignment heads, as [head][row][dimension].
enum class Probe : uint8_t {
  kNothing,
  kKeys,     // of its sound
  kQueries,  // of its prompt, scaled
};

// What one step added to a request.
struct RequestUpdate {
  std::vector<TokenId> tokens;
  std::vector<PositionLogprobs> logprobs;  // one for each of `tokens`, if asked for
  // In the first update only, if asked for: an entry for each prompt token but the first.
  std::vector<PositionLogprobs> prompt_logprobs;
  int cached_tokens = 0;  // prompt tokens that came from the prefix cache
  std::optional<FinishReason> finish;
  std::string error;
  std::optional<std::chrono::steady_clock::time_point> started;  // when it was first in a step
  // Of a request that pools, whose one update has kStop unless it failed: rows of Pooling::width.
  std::vector<float> pooled;
  std::vector<float> probed;  // see Probe
};

enum class Flow { kContinue, kStop, kPause };

// Runs on the engine's thread between steps, so it must be quick, and must not block or throw. Its last
// call is the one whose update has `finish`, or the one that returns kStop. If the engine has failed or
// stalled, that call may come from any thread.
using RequestSink = std::function<Flow(RequestUpdate&&)>;

// An image or a clip, and the prompt position at which each of its pieces begins. A piece takes
// MediaSpec::tokens_of positions, which hold any valid ids. Whisper's takes none, and is at 0.
struct PlacedMedia {
  std::shared_ptr<const MediaItem> item;
  std::vector<int> positions;
};

// What a Constraint needs worked out before each token. That may take long, so the engine has it done on
// other threads, and the sequence sits steps out meanwhile. One thread at a time uses it, and nothing may
// throw.
class TokenMask {
 public:
  virtual ~TokenMask() = default;

  // The next token of the output.
  virtual void append(TokenId token) = 0;
  // Whether it is prepared, or could be in microseconds and now is.
  virtual bool prepare_if_quick() = 0;
  virtual void prepare() = 0;
  // Whether prepare() is likely to take longer than a step. Any thread may ask.
  virtual bool is_slow() const = 0;
};

// The other sequences of a client's request, which are submitted with it. They share one request's turns.
struct Siblings {
  int before = 0;
  int after = 0;
};

struct PoolingParams {
  bool per_token = false;             // a row for each token, and not one for them all
  std::optional<int> second_segment;  // of a pair of texts: where segment id 1 begins
};

struct Request {
  std::vector<TokenId> prompt;
  SamplingParams params;
  std::string cache_salt;
  int64_t priority = 0;  // lower runs first, under the priority policy
  RequestSink sink;
  std::vector<PlacedMedia> media;   // in the order of the prompt
  Constraint constraint;            // may be empty
  std::string label;                // how logs name it
  std::shared_ptr<TokenMask> mask;  // may be null
  Siblings siblings;
  // For a sink that pauses. After Engine::resume() it is asked, on the engine's thread.
  std::function<bool()> may_resume;
  std::shared_ptr<const Adapter> adapter;  // from Engine::load_adapter(); null for the model as it is
  std::optional<PoolingParams> pooling;    // if the model pools; `params` then counts for nothing
  Probe probe = Probe::kNothing;
};

}  // namespace tenon

#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <atomic>
#include <thread>
#include "frontend/generation.h"
#include "frontend/speech/token_times.h"
#include "frontend/speech/transcription_request.h"

namespace tenon {

// What callers use to tell speech from what Whisper makes up.
struct WindowScores {
  float avg_logprob = 0;
  float compression_ratio = 0;  // of the text; high if it repeats itself
  float no_speech_prob = 0;
};

// Times count from the start of the clip, and tokens from the start of the transcript.
struct TranscriptSegment : Segment {
  int seek = 0;  // where its window begins
  WindowScores scores;
};

// It only ever grows.
struct Transcript {
  std::vector<TokenId> tokens;              // text and timestamps
  std::vector<int> token_ends;              // if asked for, the frame at which the model moves on from each
  std::vector<TranscriptSegment> segments;  // of the windows that have finished
  size_t prompt_tokens = 0;                 // what all windows have read
  size_t completion_tokens = 0;             // and written, kept or not
  std::optional<FinishReason> finish;       // the last window's
  std::string error;

  bool failed() const { return finish && finish != FinishReason::kStop && finish != FinishReason::kLength; }
};

// A clip at work in the engine, one window after another, since each begins where the last one's speech
// ended. Destroying it cancels what is left. One thread at a time may use it.
class Transcription {
 public:
  // Has `lease`, which is the clip's, keep the worst case and the caller's `reader_bytes`, and starts. Throws
  // RequestError or PoolIsBusy. `wake` is called on the engine's thread when advance() has something to do.
  // Delivery::kAtEnd takes each window whole.
  Transcription(const Frontend& frontend, TranscriptionRequest request, Delivery delivery, WorkLease& lease,
                uint64_t reader_bytes, std::function<void()> wake);

  // Takes what has come, and starts the next window if one has ended. It never waits.
  void advance();

  // Unless it has finished, it ends with kAbort.
  void cancel();

  const TranscriptionRequest& request() const { return request_; }
  const Transcript& transcript() const { return transcript_; }

 private:
  // Each is one request to the engine. They share the window, which is encoded once.
  enum class Pass { kDetectLanguage, kScoreSilence, kWrite, kAlign };

  GenerationRequest request_for(Pass pass) const;
  uint64_t worst_case_bytes() const;
  int windows_free_to_overlap() const;
  std::span<const TokenId> tokens_read() const;

  Pass first_pass() const;
  void start(Pass pass);
  void take_tokens(const ChoiceOutput& output);
  void start_aligning(std::vector<float> queries);
  void end_window();
  void keep_tokens(size_t count);
  void end(FinishReason finish, std::string error = {});

  const Frontend& frontend_;
  TranscriptionRequest request_;  // before what its clip's lease counts
  const Delivery delivery_;
  const std::function<void()> wake_;
  Transcript transcript_;

  int windows_done_ = 0;
  int seek_ = 0;
  struct Window {
    size_t first_token = 0;       // in the transcript
    std::vector<TokenId> tokens;  // without the end token
    double logprob_sum = 0;
    size_t logprob_count = 0;
    float no_speech_prob = 0;
    FinishReason finish = FinishReason::kStop;
    WindowAttention attention;
    std::vector<int> aligned;  // see align_rows
  } window_;
  Pass pass_ = Pass::kWrite;
  std::optional<Generation> generation_;
  // Aligning takes too long for the caller's thread. It has the window until it is done.
  std::atomic<bool> is_aligned_ = false;
  std::jthread aligner_;
};

}  // namespace tenon

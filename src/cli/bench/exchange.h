#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include "cli/api_replies.h"

namespace tenon::cli {

enum class Api : uint8_t { kCompletions, kChat, kEmbeddings };

// One request of a benchmark, and what was seen of its reply. Times are seconds since the benchmark began.
struct Exchange {
  Api api = Api::kCompletions;
  std::string body;
  double due = 0;

  double sent = 0;
  std::vector<double> arrivals;  // of each chunk with output, or of a whole reply
  std::string text;
  size_t prompt_tokens = 0;
  std::optional<size_t> output_tokens;  // as the server has counted them
  std::string error;                    // empty if it succeeded

  bool succeeded() const { return error.empty(); }
  double time_to_first_token() const { return arrivals.empty() ? 0 : arrivals.front() - sent; }
  double latency() const { return arrivals.empty() ? 0 : arrivals.back() - sent; }
  // Between chunks.
  std::vector<double> gaps() const;
};

// Fills in an Exchange from its reply. It does not throw: a failure becomes the exchange's error.
class ReplyRecorder {
 public:
  explicit ReplyRecorder(Exchange& exchange) : exchange_(exchange) {}

  // False once there is no use in reading on.
  bool take(long status, std::string_view piece, double now);
  // `network_error` is empty if the transfer was whole.
  void end(long status, std::string_view network_error);

 private:
  void take_chunk(const Json& chunk, double now);
  void take_usage(const Json& reply);
  void check_end(long status);

  Exchange& exchange_;
  ChunkReader chunks_;
  std::string body_;  // unless it is a stream
  double last_piece_ = 0;
};

}  // namespace tenon::cli

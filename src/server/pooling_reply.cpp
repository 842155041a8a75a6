#include "server/pooling_reply.h"

#include <algorithm>
#include <ctime>
#include <nlohmann/json.hpp>
#include <numeric>
#include "frontend/generation.h"
#include "server/json_writer.h"
#include "server/reply.h"
#include "server/writing.h"

namespace tenon {
namespace {

// What the reply holds besides the rows: an output's record, its score, and its entry in a header.
uint64_t bytes_to_reply(const PoolingCall& call) {
  constexpr uint64_t kOutput = 1024;
  constexpr uint64_t kBytesPerNumber = 64;  // of one row, in a string that doubles
  uint64_t bytes = kReplyBytes + kOutput * call.pooling.generation.prompts.size() +
                   kBytesPerNumber * call.pooling.form.dimensions;
  for (const std::string& document : call.documents) bytes += document.size();
  return bytes;
}

class PoolingReply final : public PendingResponse {
 public:
  PoolingReply(const Frontend& frontend, PoolingCall call, uint64_t bytes, std::shared_ptr<WorkLease> lease,
               Waker wake, std::atomic<int>& in_flight)
      : generation_(frontend, std::move(call.pooling.generation), Delivery::kAtEnd, std::move(lease), bytes,
                    std::move(wake)),
        call_(std::move(call)),
        labels_(frontend.pooling_for("model").model.labels),
        in_flight_(in_flight) {
    for (const Prompt& prompt : generation_.request().prompts) prompt_tokens_ += prompt.ids.size();
    ++in_flight_;
  }
  ~PoolingReply() override { --in_flight_; }
  PoolingReply(const PoolingReply&) = delete;
  PoolingReply& operator=(const PoolingReply&) = delete;

  bool poll() override {
    if (outputs_.empty()) outputs_ = generation_.take();
    return !outputs_.empty();
  }

  HttpResponse read() override {
    HttpResponse piece;
    if (!std::exchange(begun_, true)) {
      if (const auto failed = std::ranges::find_if(outputs_, &ChoiceOutput::failed); failed != outputs_.end())
        return failure_of(*failed);
      if (call_.encoding.is_binary()) piece.content_type = "application/octet-stream";
      if (call_.encoding.format == VectorEncoding::Format::kBytes)
        piece.headers.emplace_back("metadata", metadata());
      writing_ = call_.encoding.is_binary()             ? write_binary()
                 : call_.route == PoolingRoute::kRerank ? write_ranking()
                                                        : write_list();
    }
    writing_.advance();
    piece.body = json_.take();
    piece.complete = writing_.finished();
    return piece;
  }

  void cancel() override { generation_.cancel(); }

  std::optional<TokenCounts> tokens() const override { return TokenCounts{prompt_tokens_, 0}; }

 private:
  bool has_row_per_token() const { return generation_.request().pooling >= PoolingTask::kTokenEmbed; }
  size_t rows_of(const ChoiceOutput& output) const { return output.pooled.size() / form_.width; }
  std::span<float> finish_row(ChoiceOutput& output, size_t row) const {
    return form_.finish(std::span(output.pooled).subspan(row * form_.width, form_.width));
  }

  Writing write_list() {
    json_.begin_object().member("id", call_.reply.id).member("object", "list").member("created", created_);
    json_.member("model", call_.reply.model).key("data").begin_array();
    if (call_.route == PoolingRoute::kScore) {
      for (int index = 0; const float score : form_.scores(outputs_)) {
        co_yield json_.begin_object()
            .member("index", index++)
            .member("object", "score")
            .member("score", score)
            .end_object();
      }
    } else {
      for (ChoiceOutput& output : outputs_) {
        json_.begin_object().member("index", output.index);
        co_yield write_result(output);
        co_yield json_.end_object();
      }
    }
    json_.end_array();
    write_usage();
    json_.end_object();
  }

  Writing write_classes(ChoiceOutput& output) {
    const std::span<float> probabilities = finish_row(output, 0);
    const size_t likeliest = std::ranges::max_element(probabilities) - probabilities.begin();
    json_.key("label");
    likeliest < labels_.size() ? json_.value(labels_[likeliest]) : json_.value(nullptr);
    json_.key("probs").begin_array();
    for (const float probability : probabilities) co_yield json_.value(probability);
    json_.end_array().member("num_classes", probabilities.size());
  }

  Writing write_result(ChoiceOutput& output) {
    if (call_.route == PoolingRoute::kClassify) return write_classes(output);
    const bool is_embedding = call_.route == PoolingRoute::kEmbeddings;
    json_.member("object", is_embedding ? "embedding" : "pooling").key(is_embedding ? "embedding" : "data");
    return call_.encoding.format == VectorEncoding::Format::kBase64 ? write_base64(output)
                                                                    : write_floats(output);
  }

  Writing write_floats(ChoiceOutput& output) {
    if (has_row_per_token()) json_.begin_array();
    for (size_t row = 0; row < rows_of(output); ++row) {
      json_.begin_array();
      for (const float value : finish_row(output, row)) co_yield json_.value(value);
      json_.end_array();
    }
    if (has_row_per_token()) json_.end_array();
  }

  Writing write_base64(ChoiceOutput& output) {
    json_.begin_string();
    std::string bytes;
    for (size_t row = 0; row < rows_of(output); ++row) {
      call_.encoding.append_bytes(bytes, finish_row(output, row));
      // Three bytes make a group, which may reach into the next row.
      const size_t ready = row + 1 == rows_of(output) ? bytes.size() : bytes.size() / 3 * 3;
      json_.framing(base64_of(std::string_view(bytes).substr(0, ready)));
      bytes.erase(0, ready);
      co_yield json_;
    }
    json_.end_string();
  }

  Writing write_binary() {
    for (ChoiceOutput& output : outputs_) {
      for (size_t row = 0; row < rows_of(output); ++row) {
        std::string bytes;
        call_.encoding.append_bytes(bytes, finish_row(output, row));
        co_yield json_.framing(bytes);
      }
    }
  }

  // Where each output is in a binary body. It is a header, so it must be ASCII.
  std::string metadata() const {
    Json items = Json::array();
    for (size_t start = 0; const ChoiceOutput& output : outputs_) {
      const size_t end = start + rows_of(output) * form_.dimensions * call_.encoding.element_bytes();
      items.push_back({{"index", output.index},
                       {"embed_dtype", call_.encoding.type_name()},
                       {"endianness", call_.encoding.endianness_name()},
                       {"start", std::exchange(start, end)},
                       {"end", end},
                       {"shape", has_row_per_token() ? Json::array({rows_of(output), form_.dimensions})
                                                     : Json::array({form_.dimensions})}});
    }
    const Json all{{"id", call_.reply.id},
                   {"created", created_},
                   {"model", call_.reply.model},
                   {"data", std::move(items)},
                   {"usage", {{"prompt_tokens", prompt_tokens_}, {"total_tokens", prompt_tokens_}}}};
    return all.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
  }

  Writing write_ranking() {
    const std::vector<float> scores = form_.scores(outputs_);
    std::vector<size_t> order(scores.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](size_t index) { return std::pair(-scores[index], index); });
    order.resize(std::min(order.size(), call_.top_n));

    json_.begin_object().member("id", call_.reply.id).member("model", call_.reply.model);
    write_usage();
    json_.key("results").begin_array();
    for (const size_t index : order) {
      json_.begin_object().member("index", index);
      if (!call_.documents.empty()) {
        co_yield write_text(json_.key("document").begin_object().key("text").begin_string(),
                            call_.documents[index]);
        json_.end_string().member("multi_modal", nullptr).end_object();
      }
      co_yield json_.member("relevance_score", scores[index]).end_object();
    }
    json_.end_array().end_object();
  }

  void write_usage() {
    json_.key("usage")
        .begin_object()
        .member("prompt_tokens", prompt_tokens_)
        .member("total_tokens", prompt_tokens_);
    if (call_.route != PoolingRoute::kRerank) json_.member("completion_tokens", 0);
    if (call_.reply.prompt_tokens_details) {
      size_t cached = 0;
      for (const ChoiceOutput& output : outputs_) cached += output.cached_tokens;
      json_.key("prompt_tokens_details").begin_object().member("cached_tokens", cached).end_object();
    }
    json_.end_object();
  }

  Generation generation_;  // first, since it holds the lease that counts the rest
  const PoolingCall call_;
  const PooledForm& form_ = call_.pooling.form;
  const std::vector<std::string>& labels_;
  const std::time_t created_ = std::time(nullptr);
  size_t prompt_tokens_ = 0;
  std::vector<ChoiceOutput> outputs_;
  JsonWriter json_;
  Writing writing_;
  bool begun_ = false;
  std::atomic<int>& in_flight_;
};

}  // namespace

std::unique_ptr<PendingResponse> start_reply(const Frontend& frontend, PoolingCall call,
                                             std::shared_ptr<WorkLease> lease, Waker wake,
                                             std::atomic<int>& in_flight) {
  const uint64_t bytes = bytes_to_reply(call);
  return std::make_unique<PoolingReply>(frontend, std::move(call), bytes, std::move(lease), std::move(wake),
                                        in_flight);
}

}  // namespace tenon

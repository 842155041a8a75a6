#include "cli/bench/exchange.h"

#include <nlohmann/json.hpp>
#include "base/json_field.h"

namespace tenon::cli {
namespace {

constexpr size_t kLongestBody = size_t{64} << 20;

// A chat may open with its role alone, and end with an empty delta. Neither is a token.
bool has_output(const Json& delta) {
  for (const char* key : {"content", "reasoning", "reasoning_content", "tool_calls", "function_call"}) {
    const Json* value = find_member(delta, key);
    if (value == nullptr) continue;
    // To the JSON library no string is empty.
    if (value->is_string() ? !value->get_ref<const std::string&>().empty() : !value->empty()) return true;
  }
  // A token may decode to nothing.
  return find_member(delta, "content") != nullptr && find_member(delta, "role") == nullptr;
}

std::optional<size_t> count_in(const Json& usage, const char* key) {
  const Json* count = find_member(usage, key);
  return count != nullptr ? whole_number<uint64_t>(*count) : std::nullopt;
}

}  // namespace

std::vector<double> Exchange::gaps() const {
  std::vector<double> gaps;
  for (size_t i = 1; i < arrivals.size(); ++i) gaps.push_back(arrivals[i] - arrivals[i - 1]);
  return gaps;
}

bool ReplyRecorder::take(long status, std::string_view piece, double now) {
  try {
    last_piece_ = now;
    if (status == 200 && exchange_.api != Api::kEmbeddings) {
      chunks_.take(piece, [&](const Json& chunk) { take_chunk(chunk, now); });
    } else {
      if (body_.size() > kLongestBody) throw Error("the reply is over {} MiB", kLongestBody >> 20);
      body_ += piece;
    }
  } catch (const std::exception& error) {
    exchange_.error = error.what();
  }
  return exchange_.succeeded();
}

void ReplyRecorder::end(long status, std::string_view network_error) {
  if (exchange_.succeeded()) exchange_.error = network_error;
  try {
    if (exchange_.succeeded()) check_end(status);
  } catch (const std::exception& error) {
    exchange_.error = error.what();
  }
}

void ReplyRecorder::check_end(long status) {
  if (status != 200) throw Error("status {}: {}", status, error_message(json_or_null(body_)));
  if (exchange_.api == Api::kEmbeddings) {
    const Json reply = parse_json(body_, "the reply");
    if (!reply.contains("data") || reply["data"].empty()) throw Error("the reply holds no embedding");
    take_usage(reply);
    exchange_.arrivals.push_back(last_piece_);
    return;
  }
  if (exchange_.arrivals.empty()) throw Error("the reply streamed no output");
  chunks_.finish_reason();
}

void ReplyRecorder::take_chunk(const Json& chunk, double now) {
  take_usage(chunk);
  const Json* choices = find_member(chunk, "choices");
  if (choices == nullptr || choices->empty()) return;
  const Json& choice = choices->at(0);
  const Json* text = find_member(choice, "text");
  if (exchange_.api == Api::kChat) {
    const Json* delta = find_member(choice, "delta");
    if (delta == nullptr || !has_output(*delta)) return;
    text = find_member(*delta, "content");
  }
  exchange_.arrivals.push_back(now);
  if (text != nullptr && text->is_string()) exchange_.text += text->get_ref<const std::string&>();
}

void ReplyRecorder::take_usage(const Json& reply) {
  const Json* usage = find_member(reply, "usage");
  if (usage == nullptr) return;
  exchange_.prompt_tokens = count_in(*usage, "prompt_tokens").value_or(exchange_.prompt_tokens);
  if (const std::optional<size_t> tokens = count_in(*usage, "completion_tokens"))
    exchange_.output_tokens = tokens;
}

}  // namespace tenon::cli

#include "cli/bench/datasets.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <random>
#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "cli/api_replies.h"
#include "cli/json_lines.h"
#include "frontend/document.h"
#include "frontend/token_text.h"

namespace tenon::cli {
namespace {

using Random = std::mt19937_64;

// Whole words join into a text that reads back as the same tokens, which other tokens seldom do.
std::vector<TokenId> usable_tokens(const Vocabulary& vocabulary) {
  constexpr size_t kEnoughWords = 1000;
  const Tokenizer* tokenizer = vocabulary.tokenizer;
  std::vector<TokenId> all;
  std::vector<TokenId> words;
  for (TokenId id = 0; id < vocabulary.size; ++id) {
    if (tokenizer != nullptr) {
      const std::string bytes = tokenizer->token_bytes(id);
      if (tokenizer->is_special(id) || bytes.empty() || repair_utf8(bytes) != bytes) continue;
      const auto is_letter = [](char c) { return c >= 'a' && c <= 'z'; };
      if (bytes.size() > 1 && bytes[0] == ' ' && std::all_of(bytes.begin() + 1, bytes.end(), is_letter))
        words.push_back(id);
    }
    all.push_back(id);
  }
  if (all.empty()) throw Error("the tokenizer has no ordinary tokens to make prompts of");
  return words.size() >= kEnoughWords ? words : all;
}

class RandomPrompts {
 public:
  RandomPrompts(const DatasetOptions& options, const Vocabulary& vocabulary)
      : options_(options),
        tokenizer_(vocabulary.tokenizer),
        tokens_(usable_tokens(vocabulary)),
        random_(options.seed) {
    fit(prefix_, options.prefix_len);
  }

  Sample next() {
    constexpr int kUsualOutput = 128;
    constexpr int kMostRounds = 32;
    const int special = tokenizer_ != nullptr ? tokenizer_->special_token_count(false) : 0;
    const size_t length = prefix_.size() + length_around(options_.input_len - special);
    Sample sample{.prompt_len = length,
                  .output_len = length_around(options_.output_len.value_or(kUsualOutput))};
    std::vector<TokenId> ids = prefix_;
    fit(ids, length);
    sample.prompt = ids;
    // Tokens may merge or split on the way through text.
    for (int round = 0; tokenizer_ != nullptr && round < kMostRounds; ++round) {
      std::string text = tokenizer_->decode(ids, {});
      ids = tokenizer_->encode(text, false);
      sample.prompt = std::move(text);
      sample.prompt_len = ids.size() + special;
      if (ids.size() == length) break;
      fit(ids, length);
    }
    return sample;
  }

 private:
  size_t length_around(int middle) {
    const auto at_least_one = [](double length) { return static_cast<size_t>(std::max(length, 1.0)); };
    return std::uniform_int_distribution(
        at_least_one(std::floor(middle * (1 - options_.range_ratio))),
        at_least_one(std::ceil(middle * (1 + options_.range_ratio))))(random_);
  }

  void fit(std::vector<TokenId>& ids, size_t length) {
    while (ids.size() < length) ids.push_back(tokens_[random_() % tokens_.size()]);
    ids.resize(length);
  }

  const DatasetOptions& options_;
  const Tokenizer* tokenizer_;
  std::vector<TokenId> tokens_;
  Random random_;
  std::vector<TokenId> prefix_;
};

template <typename Item>
void shuffle_as_asked(std::vector<Item>& items, const DatasetOptions& options) {
  if (!options.disable_shuffle) std::ranges::shuffle(items, Random(options.seed));
}

// Each conversation's first turn is the prompt, and its second gives the output's length. The bounds are
// vLLM's.
std::vector<Sample> read_sharegpt(const DatasetOptions& options, const Tokenizer& tokenizer, size_t wanted) {
  constexpr size_t kShortest = 4;
  constexpr size_t kLongestPrompt = 1024;
  constexpr size_t kLongestWhole = 2048;
  Json file = parse_json(read_file(options.path), options.path);
  if (!file.is_array())
    throw Error("{} must hold an array of conversations; a file of prompts is --dataset-name custom",
                options.path);
  auto& entries = file.get_ref<Json::array_t&>();
  shuffle_as_asked(entries, options);
  std::vector<Sample> samples;
  for (const Json& entry : entries) {
    if (samples.size() == wanted) break;
    if (entry.contains("image") || entry.contains("video"))
      throw Error("{} has images or videos, which `tenon bench` does not send", options.path);
    const std::string prompt = text_at(entry, "/conversations/0/value");
    const std::string reply = text_at(entry, "/conversations/1/value");
    if (prompt.empty() || reply.empty()) continue;
    const size_t input = tokenizer.encode(prompt, true).size();
    const size_t output = options.output_len ? *options.output_len : tokenizer.encode(reply, true).size();
    const bool too_short = input < kShortest || (!options.output_len && output < kShortest);
    if (!too_short && input <= kLongestPrompt && input + output <= kLongestWhole)
      samples.push_back({prompt, input, output});
  }
  if (samples.empty()) {
    throw Error("{} has no `conversations` of two turns with a prompt of {} to {} tokens", options.path,
                kShortest, kLongestPrompt);
  }
  return samples;
}

std::vector<Sample> read_prompts(const DatasetOptions& options, const Vocabulary& vocabulary, size_t wanted) {
  constexpr int kUsualOutput = 256;
  const int output_len = options.output_len.value_or(kUsualOutput);
  JsonLines lines(options.path, UINT64_MAX);
  std::vector<Sample> samples;
  while (const std::optional<JsonLines::Line> line = lines.next()) {
    try {
      const Document document(line->text, "it");
      const Field entry = document.root();
      const int output = output_len > 0 ? output_len : entry["output_tokens"].count(1, INT_MAX);
      samples.push_back({.prompt = entry["prompt"].string(), .output_len = static_cast<size_t>(output)});
    } catch (const RequestError& error) {
      throw Error("{}, line {}: {}", options.path, line->number, error.what());
    }
  }
  shuffle_as_asked(samples, options);
  samples.resize(std::min(samples.size(), wanted));
  for (Sample& sample : samples) {
    auto& text = std::get<std::string>(sample.prompt);
    if (vocabulary.chat_template != nullptr && !options.skip_chat_template) {
      const Json message{{"role", "user"}, {"content", text}};
      text = vocabulary.chat_template->render(
          {{"messages", Json::array({message})}, {"add_generation_prompt", true}});
    }
    if (vocabulary.tokenizer != nullptr) sample.prompt_len = vocabulary.tokenizer->encode(text, true).size();
  }
  return samples;
}

std::vector<Sample> draw_samples(const DatasetOptions& options, const Vocabulary& vocabulary, size_t wanted) {
  if (options.name == "custom") return read_prompts(options, vocabulary, wanted);
  if (vocabulary.tokenizer == nullptr && (!options.is_random() || vocabulary.size == 0)) {
    throw UsageError(
        "this data set needs a tokenizer; leave out --skip-tokenizer-init, or use --dataset-name custom");
  }
  if (!options.is_random()) return read_sharegpt(options, *vocabulary.tokenizer, wanted);
  RandomPrompts prompts(options, vocabulary);
  std::vector<Sample> samples(wanted);
  std::ranges::generate(samples, [&] { return prompts.next(); });
  return samples;
}

}  // namespace

void DatasetOptions::check() const {
  if (!name.empty() && name != "random" && name != "sharegpt" && name != "custom") {
    throw UsageError("--dataset-name {} is not supported; the data sets are random, sharegpt and custom",
                     name);
  }
  if (is_random() && !path.empty())
    throw UsageError("--dataset-path needs --dataset-name sharegpt or custom");
  if (!is_random() && path.empty()) throw UsageError("--dataset-name {} needs --dataset-path", name);
  if (!is_random() && !std::filesystem::exists(path))
    throw UsageError("--dataset-path {} does not exist", path);
  if (!(range_ratio >= 0 && range_ratio < 1))
    throw UsageError("--random-range-ratio must be at least 0, and less than 1");
  if (output_len && *output_len < 1 && (name != "custom" || *output_len != -1))
    throw UsageError("--output-len must be at least 1");
}

Json Sample::prompt_as_json() const {
  return std::visit([](const auto& content) { return Json(content); }, prompt);
}

Workload draw_workload(const DatasetOptions& options, const Vocabulary& vocabulary) {
  const size_t count = options.num_prompts;
  const std::vector<Sample> samples = draw_samples(options, vocabulary, count + options.num_warmups);
  const bool repeats = samples.size() < count && !options.no_oversample;
  if (repeats)
    log::warning("{} has {} prompts, so they are repeated, which a prefix cache gains from", options.path,
                 samples.size());
  Workload workload;
  for (size_t i = 0; i < count && (repeats || i < samples.size()); ++i)
    workload.measured.push_back(samples[i % samples.size()]);
  for (int i = 0; i < options.num_warmups; ++i)
    workload.warmups.push_back(samples[(count + i) % samples.size()]);
  return workload;
}

}  // namespace tenon::cli

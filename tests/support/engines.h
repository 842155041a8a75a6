#pragma once

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <latch>
#include <set>

#include "engine/engine.h"
#include "support/media_models.h"

// Engines with dummy weights, and requests for them.
namespace tenon::testing {

constexpr int kMaxLength = 200;

struct Outcome {
  std::vector<TokenId> tokens;
  std::vector<PositionLogprobs> logprobs;  // the prompt's, then the output's
  std::optional<FinishReason> finish;

  bool operator==(const Outcome&) const = default;
};

class Engines : public ::testing::Test {
 protected:
  void SetUp() override {
    std::filesystem::create_directories(folder_);
    configure(R"({"model_type": "llama", "hidden_size": 40, "vocab_size": 90, "intermediate_size": 50,
        "num_hidden_layers": 3, "num_attention_heads": 10, "num_key_value_heads": 5})");
  }
  void configure(const std::string& config) const { std::ofstream(folder_ / "config.json") << config; }
  const std::filesystem::path& folder() const { return folder_; }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::unique_ptr<Engine> start(EngineOptions options, const EngineHooks& hooks = {}) const {
    options.load_format = LoadFormat::kDummy;
    options.max_model_len = kMaxLength;
    return std::make_unique<Engine>(folder_, options, hooks);
  }

 private:
  std::filesystem::path folder_ = std::filesystem::temp_directory_path() / fmt::format("tenon-{}", getpid());
};

// Requests of many lengths that often share a prefix, and what comes of them.
struct Traffic {
  explicit Traffic(int count) : outcomes(count), finished(count) {
    Dice dice(1);
    for (Outcome& outcome : outcomes) {
      Request& request = requests.emplace_back(Request{std::vector<TokenId>(dice.between(1, 150), 3)});
      request.prompt[dice.between(0, static_cast<int>(request.prompt.size()) - 1)] = dice.between(0, 89);
      request.params = {.seed = requests.size(), .max_tokens = dice.between(20, 80), .logprobs = 2};
      if (dice.between(0, 2) == 0) request.params.prompt_logprobs = 1;
      request.sink = [this, &outcome](const RequestUpdate& update) {
        std::ranges::copy(update.tokens, std::back_inserter(outcome.tokens));
        std::ranges::copy(update.prompt_logprobs, std::back_inserter(outcome.logprobs));
        std::ranges::copy(update.logprobs, std::back_inserter(outcome.logprobs));
        outcome.finish = update.finish;
        if (update.finish) finished.count_down();
        return Flow::kContinue;
      };
    }
  }

  const std::vector<Outcome>& through(Engine& engine) {
    engine.submit(std::move(requests));
    finished.wait();
    return outcomes;
  }

  std::vector<Request> requests;
  std::vector<Outcome> outcomes;
  std::latch finished;
};

// Items that count how often, and how many at once, they are decoded.
struct Album {
  std::shared_ptr<MediaItem> item(const MediaSpec& spec, int content) {
    contents.insert(content);
    Dice dice(content);
    auto item = std::make_shared<MediaItem>(
        MediaItem{.digest = digest_of({bytes_of(content)}), .decoding_bytes = 100});
    item->pieces.resize(spec.family == MediaFamily::kUltravox ? 2 : 1, random_piece(spec, dice));
    if (const Piece first = item->pieces.front(); first.frames > 1 && first.length <= kMostPieceTokens / 2) {
      item->pieces.push_back({first.length, first.variant, first.frames, 50});
    }
    item->decode = [this, content]() -> PieceReader {
      ++decoded;
      overlapped = overlapped || ++open > 1;
      const std::shared_ptr<void> closer(nullptr, [this](void* /*none*/) { --open; });
      return [content, closer](int piece, std::span<float> values) {
        Dice noise(2 * content + piece);
        std::ranges::copy(random_values(values.size(), noise), values.begin());
      };
    };
    return item;
  }

  // Up to two of a few items, after the first tokens of each prompt.
  void illustrate(std::vector<Request>& requests, const MediaSpec& spec) {
    Dice dice(2);
    const bool whisper = spec.family == MediaFamily::kWhisper;
    for (Request& request : requests) {
      request.prompt.resize(std::min<size_t>(request.prompt.size(), 20));
      int position = whisper ? 0 : std::min(dice.one_of({0, 17}), static_cast<int>(request.prompt.size()));
      for (int items = whisper ? 1 : dice.between(0, 2); items > 0; --items) {
        PlacedMedia& placed = request.media.emplace_back(PlacedMedia{item(spec, dice.between(0, 3))});
        for (const Piece piece : placed.item->pieces) {
          placed.positions.push_back(position);
          request.prompt.insert(request.prompt.begin() + position, spec.tokens_of(piece), spec.placeholder);
          position += spec.tokens_of(piece);
        }
      }
    }
  }

  std::set<int> contents;
  std::atomic<int> decoded = 0;
  std::atomic<int> open = 0;
  std::atomic<bool> overlapped = false;
};

}  // namespace tenon::testing

#include "checkpoint/head_weights.h"

#include <fmt/format.h>
#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>
#include <string>
#include "base/error.h"
#include "checkpoint/stored_head.h"

namespace tenon {

namespace {

std::string in_head(std::string_view name) { return fmt::format("{}.{}", HeadWeights::kScope, name); }

std::vector<Alias> head_aliases() {
  return {{in_head("layers.0."), "midlayer."},
          {in_head("layers.0."), "model.midlayer."},
          {in_head(""), "model."}};
}

// What is wrong with files that are there is reported when they are loaded.
std::optional<Safetensors> open_if_there(const std::filesystem::path& folder,
                                         std::vector<Alias> aliases = {}) {
  try {
    return Safetensors(folder, std::move(aliases));
  } catch (const ModelError&) {
    return std::nullopt;
  }
}

std::vector<float> row_of(const FileTensor& table, int64_t row) {
  const int64_t width = table.shape.back();
  std::vector<std::byte> stored(table.element_bytes() * width);
  table.read(row * width, stored);
  std::vector<float> values(width);
  convert_elements(table.check_floats(table.shape), stored.data(), DType::kF32,
                   reinterpret_cast<std::byte*>(values.data()), width);
  return values;
}

// A copy may have been rounded to another type. Training would have moved most rows, so a sample of them
// tells.
bool is_copy(const FileTensor& copy, const FileTensor& table) {
  constexpr int64_t kSampledRows = 256;
  constexpr float kRounding = 0x1p-7F;
  constexpr float kUnderflow = 0x1p-23F;
  if (copy.shape != table.shape || table.shape.size() != 2 || !copy.float_type() || !table.float_type())
    return false;
  const auto is_near = [](float a, float b) {
    return std::abs(a - b) <= kRounding * std::abs(b) + kUnderflow;
  };
  const int64_t rows = table.shape.front();
  for (int64_t row = 0; row < rows; row += std::max<int64_t>(1, rows / kSampledRows)) {
    if (!std::ranges::equal(row_of(copy, row), row_of(table, row), is_near)) return false;
  }
  return true;
}

}  // namespace

HeadTables find_head_tables(const std::filesystem::path& head, const std::filesystem::path& model) {
  const std::optional<Safetensors> files = open_if_there(head, head_aliases());
  if (!files) return {};
  HeadTables own{.vocabulary = files->search(in_head("lm_head.weight")) != nullptr};
  const FileTensor* embedding = files->search(in_head("embed_tokens.weight"));
  if (embedding == nullptr) return own;
  if (const std::optional<Safetensors> of_model = open_if_there(model)) {
    const FileTensor* shared = find_embeddings(*of_model);
    own.embedding = shared == nullptr || !is_copy(*embedding, *shared);
  }
  return own;
}

HeadWeights::HeadWeights(const std::filesystem::path& folder) : files_(folder, head_aliases()) {}

// The head's token i is the model's i + d2t[i].
void HeadWeights::map_tokens(int drafted, int vocab_size) {
  const FileTensor& stored = files_.find(in_head("d2t"));
  stored.check("I64", {drafted});
  std::vector<int64_t> offsets(drafted);
  stored.read(0, std::as_writable_bytes(std::span(offsets)));
  sources_.assign(vocab_size, -1);
  for (int token = 0; token < drafted; ++token) {
    if (offsets[token] < -token || offsets[token] >= vocab_size - token) {
      throw ModelError("d2t in {} maps the draft's token {} outside the model's vocabulary of {}",
                       stored.path(), token, vocab_size);
    }
    sources_[token + offsets[token]] = static_cast<float>(token);
  }
}

DType HeadWeights::type_of(const StoredTensor& tensor) const {
  if (!is_the_heads(tensor)) return model_->type_of(tensor);
  return is_made(tensor) ? DType::kF32 : files_.type_of(tensor);
}

void HeadWeights::read(const StoredTensor& tensor, Runs runs, std::byte* out) const {
  if (!is_the_heads(tensor)) return model_->read(tensor, runs, out);
  if (!is_made(tensor)) return files_.read(tensor, runs, out);
  for (int64_t run = 0; run < runs.count; ++run) {
    std::memcpy(out + sizeof(float) * run * runs.length, sources_.data() + runs.first + run * runs.stride,
                sizeof(float) * runs.length);
  }
}

}  // namespace tenon

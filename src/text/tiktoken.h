#pragma once

#include <filesystem>
#include <string_view>

// What the tokenizer and the chat template both know of Phi-3-small's tokenizer, whose settings are in a
// Python class and not in its files.
namespace tenon::tiktoken {

constexpr std::string_view kFileName = "cl100k_base.tiktoken";

// Both bos_token and eos_token.
constexpr std::string_view kEndOfText = "<|endoftext|>";

// A broken link counts as a file, so that an unfinished download is reported instead of passed over.
inline bool is_used_by(const std::filesystem::path& folder) {
  const auto has = [&](std::string_view name) {
    std::error_code ignored;
    return std::filesystem::exists(std::filesystem::symlink_status(folder / name, ignored));
  };
  return has(kFileName) && !has("tokenizer.json");
}

}  // namespace tenon::tiktoken

#pragma once

#include <filesystem>

#include "text/tokenizer/tokenizer_config.h"
#include "text/tokenizer/tokenizer_file.h"

// Phi-3-small's tokenizer, read as the tokenizer.json that it amounts to. Both functions throw ModelError.
namespace tenon::tokenization {

TokenizerFile read_tiktoken_file(const std::filesystem::path& folder);

// The built-in special tokens, which the folder's other files may name but not change.
TokenizerConfig read_tiktoken_config(const std::filesystem::path& folder);

}  // namespace tenon::tokenization

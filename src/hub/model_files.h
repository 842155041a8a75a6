#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "hub/hub.h"
#include "hub/listing.h"

// Which of a repository's files Tenon reads. Nothing else is ever downloaded.
namespace tenon::hub {

constexpr const char* kConfigFile = "config.json";
constexpr const char* kTokenizerFile = "tokenizer.json";
constexpr const char* kTiktokenFile = "cl100k_base.tiktoken";
constexpr const char* kWordListFile = "vocab.txt";
constexpr const char* kWeightsFile = "model.safetensors";
constexpr const char* kWeightsIndexFile = "model.safetensors.index.json";
constexpr const char* kAdapterConfigFile = "adapter_config.json";
constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";

// The configuration and tokenizer files with fixed names. A model need not have them all.
std::vector<std::string> text_file_names(ModelParts parts);

// Whether `name` holds settings for preprocessing, and the model in `folder` has no encoder to use them.
bool is_of_no_use(const std::filesystem::path& folder, const std::string& name);

// Those that a repository has, its named chat templates, and its other vocabularies if it has no
// tokenizer.json.
std::vector<std::string> wanted_text_files(const Listing& listing, ModelParts parts);

// The files that a safetensors index names. Throws ModelError if one is not a safetensors file of the model.
std::vector<std::string> shard_names(const std::filesystem::path& index);

// A file that `folder` lacks and cannot be served without, if there is one.
std::optional<std::string> missing_essential(const std::filesystem::path& folder, ModelParts parts);

std::vector<std::string> names_in(const Listing& listing);

// Whether these are an adapter's files. A merged model may still have its adapter's beside its own weights.
bool is_only_adapter(const std::vector<std::string>& names);

// Throws a ModelError with the way out if `model`, whose files these are, has its weights only as GGUF.
void refuse_gguf(std::string_view model, const std::vector<std::string>& names);

// Follows links, and never throws.
bool is_file(const std::filesystem::path& path);

}  // namespace tenon::hub

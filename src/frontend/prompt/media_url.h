#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

// The URLs that need no network. Each function throws MediaError.
namespace tenon {

enum class UrlKind { kData, kFile, kRemote };

UrlKind kind_of_url(std::string_view url);

// Either alphabet, with or without padding and white space.
std::string decode_base64(std::string_view text);

// The bytes of a data: URL, whatever its label says that they are.
std::string decode_data_url(std::string_view url);

// What follows the label of vLLM's data:video/jpeg;base64, which is frames in base64 with commas between
// them.
std::optional<std::string_view> frame_list_in(std::string_view url);

// The regular file that a file: URL names, with every link resolved. It must lie under `root`, which is
// canonical, or empty to allow nothing.
std::filesystem::path resolve_file_url(std::string_view url, const std::filesystem::path& root);

}  // namespace tenon

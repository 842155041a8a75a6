#pragma once

#include <string>
#include <string_view>

// Names from users and servers become paths, URLs and messages; these say which may.
namespace tenon::hub {

// "name" or "owner/name", by the hub's rules.
bool is_repository_name(std::string_view name);

// A SHA-1 or SHA-256 in lower-case hexadecimal: a commit, or a file's content.
bool is_hash(std::string_view text);

// A relative path that stays inside any folder that it is appended to.
bool is_contained_path(std::string_view path);

// Percent-encodes all but the unreserved characters and those in `keep`.
std::string url_encode(std::string_view text, std::string_view keep = "");

// The URL without any "user:password@", for messages.
std::string without_credentials(std::string url);

// Someone else's text, made fit for a one-line message.
std::string one_line(std::string_view text);

std::string lower_case(std::string text);

}  // namespace tenon::hub

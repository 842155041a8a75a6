#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace tenon {

class Frontend;

// What stands for an item in a prompt's text. All is empty for a text model.
struct Placeholders {
  std::vector<std::string> spellings;  // the usual one first, and a video's too
  std::string video;
  // What a chat template would write around one.
  std::string before;
  std::string after;
};

Placeholders placeholders_of(const Frontend& frontend);

// Calls `visit` with each stretch of `text` before, between and after its placeholders, and with the
// placeholder that follows it, which is empty for the last.
template <typename Visit>
void split_at_placeholders(std::string_view text, const std::vector<std::string>& spellings,
                           const Visit& visit) {
  size_t begin = 0;
  for (size_t at = 0; at < text.size();) {
    const auto found = std::ranges::find_if(
        spellings, [&](const std::string& spelling) { return text.substr(at).starts_with(spelling); });
    if (found == spellings.end()) {
      ++at;
      continue;
    }
    visit(text.substr(begin, at - begin), std::string_view(*found));
    begin = at += found->size();
  }
  visit(text.substr(begin), std::string_view());
}

size_t count_placeholders(std::string_view text, const std::vector<std::string>& spellings);

}  // namespace tenon

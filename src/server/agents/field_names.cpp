#include "server/agents/field_names.h"

#include <algorithm>

namespace tenon {

FieldNames FieldNames::without_items() const {
  FieldNames few;
  for (const auto& [chats, callers] : names_) {
    if (chats.find('[') == std::string::npos) few.add(chats, callers);
  }
  return few;
}

std::string FieldNames::name_of(std::string_view path) const {
  for (size_t end = path.size(); end != 0 && end != std::string_view::npos;
       end = path.find_last_of(".[", end - 1)) {
    const auto found = names_.find(path.substr(0, end));
    if (found != names_.end()) return found->second + std::string(path.substr(end));
  }
  return std::string(path);
}

RequestError FieldNames::reword(std::string_view field, std::string_view message) const {
  std::string reworded;
  for (std::string_view rest = message; !rest.empty();) {
    const std::string_view word = rest.substr(0, std::max<size_t>(1, rest.find_first_of(" ,:;")));
    // After the first word, "prompt" or "stop" is plain English.
    const bool is_name = reworded.empty() || word.find_first_of("[_\"") != std::string_view::npos;
    reworded += is_name ? name_of(word) : word;
    rest.remove_prefix(word.size());
  }
  // A message may have come from another field than the list of them, such as the system prompt.
  const std::string place = !field.empty() && message.starts_with(field) ? reworded : name_of(field);
  return RequestError(place.substr(0, place.find_first_of(".[: ")), "{}", reworded);
}

}  // namespace tenon

#include "frontend/prompt/template_trial.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"

namespace tenon {
namespace {

// Tags are valid names of functions, and no change of case alters them.
class Tags {
 public:
  enum class Sighting : uint8_t { kNone, kPlain, kInList };

  size_t count() const { return sightings_.size(); }

  std::string next() {
    sightings_.push_back(Sighting::kNone);
    return fmt::format("{}{}_", kStart, count() - 1);
  }

  void find_in(std::string_view prompt) {
    for (size_t at = prompt.find(kStart); at != std::string_view::npos; at = prompt.find(kStart, at + 1)) {
      size_t number = count();
      std::from_chars(prompt.data() + at + kStart.size(), prompt.data() + prompt.size(), number);
      if (number >= count()) continue;
      const std::string_view before = prompt.substr(0, at);
      const bool is_in_list =
          before.ends_with("'type': 'text', 'text': '") || before.ends_with(R"("type": "text", "text": ")");
      sightings_[number] = is_in_list ? Sighting::kInList : Sighting::kPlain;
    }
  }

  bool any_is(Sighting sighting, size_t begin, size_t end) const {
    return std::ranges::count(std::span(sightings_).subspan(begin, end - begin), sighting) > 0;
  }

 private:
  static constexpr std::string_view kStart = "_7_3_";
  std::vector<Sighting> sightings_;
};

struct TagsOfMessage {
  size_t texts = 0;
  size_t calls = 0;
  size_t end = 0;
};

}  // namespace

TemplateTrial::TemplateTrial(const ChatTemplate& chat_template, Json variables,
                             std::span<const Message> messages, const Placeholders& placeholders)
    : outcomes(messages.size()) {
  Tags tags;
  if (const auto tools = variables.find("tools"); tools != variables.end() && tools->is_array() &&
                                                  !tools->empty() && tools->front().contains("function") &&
                                                  tools->front()["function"].is_object()) {
    tools->erase(tools->begin() + 1, tools->end());
    tools->front()["function"]["name"] = tags.next();
  }
  const size_t tool_tags = tags.count();
  const auto tag_text = [&](std::string_view text, size_t /*media*/) {
    return is_blank(text) ? std::string() : tags.next();
  };
  std::vector<TagsOfMessage> places;
  Json& tagged = variables["messages"] = Json::array();
  for (const Message& message : messages) {
    TagsOfMessage& place = places.emplace_back(tags.count());
    Json& entry = tagged.emplace_back(message_for_template(message, placeholders, tag_text));
    place.calls = tags.count();
    for (size_t i = 0; i < message.calls.size(); ++i)
      entry["tool_calls"][i]["function"]["name"] = tags.next();
    place.end = tags.count();
  }

  try {
    tags.find_in(chat_template.render(variables));
  } catch (const RequestError&) {
    raises = true;
    return;
  }
  using enum Tags::Sighting;
  drops_tools = tags.any_is(kNone, 0, tool_tags);
  std::ranges::transform(places, outcomes.begin(), [&](const TagsOfMessage& place) {
    return Outcome{.drops_text = tags.any_is(kNone, place.texts, place.calls),
                   .drops_calls = tags.any_is(kNone, place.calls, place.end),
                   .prints_list = tags.any_is(kInList, place.texts, place.calls)};
  });
}

size_t TemplateTrial::faults() const {
  if (raises) return SIZE_MAX;
  size_t count = 0;
  for (const Outcome& outcome : outcomes) {
    count +=
        std::ranges::count(std::array{outcome.drops_text, outcome.drops_calls, outcome.prints_list}, true);
  }
  return count;
}

}  // namespace tenon

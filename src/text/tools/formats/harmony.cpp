#include "text/tools/formats/harmony.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <utility>
#include <vector>

namespace tenon {
namespace {

using Kind = ReplyEvent::Kind;

constexpr size_t kMaxHeaderBytes = 2 * kMaxToolNameBytes;
constexpr std::string_view kTo = "to=";
constexpr std::string_view kFunctions = "functions.";

std::vector<std::string_view> split(std::string_view text) {
  std::vector<std::string_view> words;
  for (const auto word : std::views::split(text, ' ')) {
    if (!word.empty()) words.emplace_back(word.begin(), word.end());
  }
  return words;
}

// Whether it is the start of anything that belongs in a header.
bool begins_header_word(std::string_view word) {
  constexpr auto kWords =
      std::to_array<std::string_view>({"assistant", "analysis", "commentary", "final", "json", "code", kTo});
  return word.starts_with(kTo) ||
         std::ranges::any_of(kWords, [&](std::string_view known) { return known.starts_with(word); });
}

}  // namespace

HarmonyParser::HarmonyParser(const ReplyRules& rules)
    : rules_(&rules),
      markers_({harmony::kMarkers.begin(), harmony::kMarkers.end()}),
      kind_(rules.thinking == Thinking::kOpen ? reasoning_kind() : Kind::kContent) {}

void HarmonyParser::push(std::string_view text, ReplyEvents& out) {
  for (const char byte : text) {
    const auto [plain, marker] = markers_.push(byte);
    for (const char each : plain) read(each, out);
    if (!marker.empty()) read(marker, out);
  }
}

void HarmonyParser::finish(ReplyEvents& out) {
  const std::string begun = markers_.finish();
  if (!is_in_header_ || header_.empty()) {
    for (const char byte : begun) read(byte, out);
  }
  is_in_header_ ? end_header(out) : end_body(out);
}

void HarmonyParser::read(char byte, ReplyEvents& out) {
  if (!is_in_header_) {
    if (kind_ == Kind::kArguments) {
      if (lacks_arguments_ && is_json_space(byte)) return;
      lacks_arguments_ = false;
      arguments_.push(byte);
    }
    return append(out, kind_, {&byte, 1});
  }
  header_ += byte;
  words_ += is_json_space(byte) ? ' ' : byte;
  // Only a recipient may come before the first marker.
  const std::string_view text = trimmed(words_);
  const bool fits = is_marked_ || kTo.starts_with(text) || text.starts_with(kTo);
  if (!fits || header_.size() > kMaxHeaderBytes) give_up(out);
}

void HarmonyParser::read(std::string_view marker, ReplyEvents& out) {
  using namespace harmony;
  const bool ends = marker == kEnd || marker == kCall || marker == kReturn;
  if (!is_in_header_) {
    if ((kind_ == Kind::kArguments && arguments_.is_in_string()) || marker == kMessage ||
        marker == kConstrain) {
      for (const char byte : marker) read(byte, out);
      return;
    }
    end_body(out);
  } else if (marker == kMessage) {
    return begin_body(out);
  } else if (ends || header_.size() > kMaxHeaderBytes) {
    end_header(out);
  }
  is_in_header_ = true;
  is_marked_ |= !ends;
  is_first_ &= !ends;
  header_ += marker;
  words_ += ' ';
}

// The recipient may come before or after the channel, which the model sometimes writes twice.
void HarmonyParser::begin_body(ReplyEvents& out) {
  const std::vector<std::string_view> words = split(words_);
  const auto recipient =
      std::ranges::find_if(words, [](std::string_view word) { return word.starts_with(kTo); });
  std::string_view name = recipient != words.end() ? recipient->substr(kTo.size()) : "";
  const bool is_function = name.starts_with(kFunctions) || rules_->has_tool(name);
  if (name.starts_with(kFunctions)) name.remove_prefix(kFunctions.size());
  const bool reasons =
      std::ranges::count(words, "analysis") > 0 || (is_first_ && rules_->thinking == Thinking::kOpen);
  kind_ = reasons ? reasoning_kind() : Kind::kContent;
  if (rules_->calls != nullptr && is_function && !name.empty()) {
    append(out, Kind::kCall, name);
    kind_ = Kind::kArguments;
    arguments_ = {};
    lacks_arguments_ = true;
  }
  header_.clear();
  words_.clear();
  is_in_header_ = is_first_ = is_marked_ = false;
}

void HarmonyParser::end_body(ReplyEvents& out) {
  if (std::exchange(lacks_arguments_, false)) append(out, Kind::kArguments, "{}");
  if (kind_ == Kind::kArguments) kind_ = Kind::kContent;
}

// A header with no body is dropped, unless some text has strayed into it.
void HarmonyParser::end_header(ReplyEvents& out) {
  const bool is_framing = is_marked_ ? std::ranges::all_of(split(words_), begins_header_word)
                                     : trimmed(words_).empty() && !trimmed(header_).empty();
  if (is_framing) header_.clear();
  give_up(out);
}

// What is no header goes on with the latest body.
void HarmonyParser::give_up(ReplyEvents& out) {
  append(out, kind_, std::exchange(header_, {}));
  words_.clear();
  is_in_header_ = is_first_ = is_marked_ = false;
}

Kind HarmonyParser::reasoning_kind() const {
  return rules_->reasoning != nullptr ? Kind::kReasoning : Kind::kContent;
}

}  // namespace tenon

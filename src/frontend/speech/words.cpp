#include "frontend/speech/words.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <string_view>

namespace tenon {
namespace {

constexpr auto kUnspacedLanguages = std::to_array<std::string_view>({"zh", "yue", "ja", "th", "lo", "my"});
constexpr std::string_view kPunctuation = R"(!"#$%&'()*+,-./:;<=>?@[\]^_`{|}~)";
constexpr std::string_view kOpeningMarks = "\"'“¡¿([{-";
constexpr std::string_view kClosingMarks = "\"'.。,，!！?？:：”)]}、";

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\n\v\f\r";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

bool is_among(std::string_view text, std::string_view marks) {
  return marks.find(text) != std::string_view::npos;
}

// Appends each to the one before it, if `joins` says so of their texts.
void join_neighbours(std::vector<Word>& words, const auto& joins) {
  std::vector<Word> joined;
  for (size_t i = 0; i < words.size(); ++i) {
    if (i == 0 || !joins(words[i - 1].text, words[i].text)) {
      joined.push_back(words[i]);
    } else {
      joined.back().text += words[i].text;
      joined.back().last_token = words[i].last_token;
    }
  }
  words = std::move(joined);
}

}  // namespace

std::string decode_text(const Tokenizer& tokenizer, const WhisperRules& rules,
                        std::span<const TokenId> tokens) {
  std::vector<TokenId> ids;
  std::ranges::copy_if(tokens, std::back_inserter(ids), [&](TokenId token) { return rules.is_text(token); });
  return tokenizer.decode(ids, {});
}

std::vector<Word> split_words(const Tokenizer& tokenizer, const WhisperRules& rules, const Language& language,
                              std::span<const TokenId> tokens) {
  std::vector<Word> words;
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (rules.is_text(tokens[i])) words.push_back({tokenizer.token_bytes(tokens[i]), i, i});
  }
  using Text = std::string_view;
  // A token that begins within a character.
  join_neighbours(words, [](Text, Text next) { return !next.empty() && (next.front() & 0xc0) == 0x80; });
  if (std::ranges::count(kUnspacedLanguages, language.code) == 0) {
    join_neighbours(words, [](Text, Text next) {
      return !next.starts_with(' ') && !is_among(trimmed(next), kPunctuation);
    });
  }
  join_neighbours(words, [](Text before, Text) {
    return before.starts_with(' ') && is_among(trimmed(before), kOpeningMarks);
  });
  join_neighbours(
      words, [](Text before, Text next) { return !before.ends_with(' ') && is_among(next, kClosingMarks); });

  // The bytes may not be valid UTF-8, and a decoded text is.
  for (Word& word : words) {
    word.text = trimmed(decode_text(
        tokenizer, rules, tokens.subspan(word.first_token, word.last_token + 1 - word.first_token)));
  }
  std::erase_if(words, [](const Word& word) { return word.text.empty(); });
  return words;
}

}  // namespace tenon

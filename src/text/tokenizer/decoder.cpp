#include "text/tokenizer/decoder.h"

#include <fmt/core.h>

#include <charconv>
#include <cstdint>

#include <array>
#include <boost/algorithm/string/replace.hpp>
#include "text/tokenizer/byte_alphabet.h"
#include "text/tokenizer/metaspace.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/utf8.h"

namespace tenon::tokenization {
namespace {

// A name with any character outside the alphabet, as an added token may have, stands for itself.
std::string from_byte_alphabet(std::string name) {
  std::string bytes;
  for (std::string_view rest = name; !rest.empty();) {
    const auto [code, size] = first_character(rest);
    if (code >= kByteOfCharacter.size() || kByteOfCharacter[code] < 0) return name;
    bytes += static_cast<char>(kByteOfCharacter[code]);
    rest.remove_prefix(size);
  }
  return bytes;
}

// "<0x0A>" is one byte.
std::string from_byte_token(std::string name) {
  if (name.size() != 6 || !name.starts_with("<0x") || !name.ends_with('>')) return name;
  uint8_t byte = 0;
  if (std::from_chars(&name[3], &name[5], byte, 16).ptr == &name[5]) name.assign(1, static_cast<char>(byte));
  return name;
}

// WordPiece's clean-up of the spaces that joining its words puts in English.
std::string tidied(std::string text) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 11> kReplacements{
      {{" .", "."},
       {" ?", "?"},
       {" !", "!"},
       {" ,", ","},
       {" ' ", "'"},
       {" n't", "n't"},
       {" 'm", "'m"},
       {" do not", " don't"},
       {" 's", "'s"},
       {" 've", "'ve"},
       {" 're", "'re"}}};
  for (const auto& [spaced, tidy] : kReplacements) boost::replace_all(text, spaced, tidy);
  return text;
}

auto join_word_pieces(const Field& step) {
  return [prefix = step["prefix"].string_or("##"), tidy = step["cleanup"].boolean_or(true)](
             std::string_view name, bool first) {
    std::string text(name);
    if (!first) text = name.starts_with(prefix) ? text.substr(prefix.size()) : " " + text;
    return tidy ? tidied(text) : text;
  };
}

}  // namespace

Decoder::Decoder(const Field& field) {
  if (!field.present()) {
    replacements_.emplace_back(
        [](std::string_view name, bool first) { return std::string(first ? "" : " ").append(name); });
  }
  bool fused = false;
  for (const Field& step : field.steps("decoders")) {
    const std::string type = step["type"].string();
    const bool sees_names = !fused && spelling_ == Spelling::kText;
    bool in_order = sees_names;
    if (type == "Replace") {
      replacements_.emplace_back(
          [pattern = Pattern::read(step["pattern"]), content = step["content"].string()](
              std::string_view name, bool) { return pattern.replace(name, content); });
    } else if (type == "Metaspace") {
      const Metaspace metaspace(step);
      const bool prepends = metaspace.prepend != Metaspace::Prepend::kNever;
      replacements_.emplace_back(
          [mark = Pattern::literal(metaspace.mark), prepends](std::string_view name, bool first) {
            return mark.replace(name, first && prepends ? "" : " ");
          });
    } else if (type == "WordPiece") {
      replacements_.emplace_back(join_word_pieces(step));
    } else if (type == "ByteLevel") {
      spelling_ = Spelling::kByteLevel;
      fused = true;
    } else if (type == "ByteFallback") {
      spelling_ = Spelling::kByteFallback;
    } else if (type == "Fuse") {
      in_order = fused = true;
    } else if (type == "Strip") {
      in_order = fused && stripped_.empty();
      read_strip(step);
    } else {
      step["type"].unsupported(
          "ByteFallback, ByteLevel, Fuse, Metaspace, Replace, Strip, WordPiece, Sequence");
    }
    if (!in_order) {
      step.fail(
          fmt::format("is a {} out of the supported order: Replace, Metaspace or WordPiece, ByteFallback or "
                      "ByteLevel, Fuse, Strip",
                      type));
    }
  }
}

void Decoder::read_strip(const Field& step) {
  const int64_t start = step["start"].integer();
  if (start != 0 && start != 1) step["start"].unsupported("0, 1");
  if (step["stop"].integer() != 0) step["stop"].unsupported("0");
  if (start == 1) stripped_ = step["content"].character();
}

std::string Decoder::bytes(std::string_view name, bool first) const {
  std::string text(name);
  for (const auto& replace : replacements_) text = replace(text, first);
  if (spelling_ == Spelling::kByteLevel) return from_byte_alphabet(std::move(text));
  if (spelling_ == Spelling::kByteFallback) return from_byte_token(std::move(text));
  return text;
}

}  // namespace tenon::tokenization

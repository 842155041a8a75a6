#include "text/tokenizer/pre_tokenizer.h"

#include <string>

#include <utf8proc.h>
#include <array>
#include "text/tokenizer/byte_alphabet.h"
#include "text/tokenizer/metaspace.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/utf8.h"

namespace tenon::tokenization {
namespace {

using Sink = PreTokenizer::Sink;
using Step = PreTokenizer::Step;

constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view kPunctuation = R"([\p{P}$+<=>^`|~])";

// What becomes of the delimiters that a pattern finds.
enum class Behavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

Behavior read_behavior(const Field& field) {
  const std::string& name = field.string();
  if (name == "Removed") return Behavior::kRemoved;
  if (name == "Isolated") return Behavior::kIsolated;
  if (name == "MergedWithPrevious") return Behavior::kMergedWithPrevious;
  if (name == "MergedWithNext") return Behavior::kMergedWithNext;
  if (name == "Contiguous") return Behavior::kContiguous;
  field.unsupported("Removed, Isolated, MergedWithPrevious, MergedWithNext, Contiguous");
}

// Whether two neighbouring segments stay in one piece, given which of them are delimiters.
bool joins(Behavior behavior, bool left, bool right) {
  if (behavior == Behavior::kMergedWithPrevious) return !left && right;
  if (behavior == Behavior::kMergedWithNext) return left && !right;
  return behavior == Behavior::kContiguous && left == right;
}

Step split(Pattern pattern, Behavior behavior, bool invert = false) {
  return [pattern = std::move(pattern), behavior, invert](Piece piece, const Sink& sink) {
    size_t begin = 0;
    size_t end = 0;
    bool after_delimiter = false;
    const auto flush = [&] {
      if (end > begin) sink({piece.text.substr(begin, end - begin), piece.starts_input && begin == 0});
      begin = end;
    };
    pattern.segment(piece.text, [&](std::string_view segment, bool is_match) {
      const bool delimiter = is_match != invert;
      if (!joins(behavior, after_delimiter, delimiter)) flush();
      end += segment.size();
      if (delimiter && behavior == Behavior::kRemoved) begin = end;
      after_delimiter = delimiter;
    });
    flush();
  };
}

// A run of characters of one kind is a word. Space is dropped, and a kAlone character is a word by itself.
enum class Kind { kSpace, kAlone, kWord, kSymbol };

Kind by_space(char32_t code) { return is_white_space(code) ? Kind::kSpace : Kind::kWord; }

Kind by_space_and_symbols(char32_t code) {
  return is_white_space(code) ? Kind::kSpace : is_word_character(code) ? Kind::kWord : Kind::kSymbol;
}

Kind by_space_and_punctuation(char32_t code) {
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  const bool is_ascii_symbol = within(code, '!', '~') && category >= UTF8PROC_CATEGORY_SM;
  // U+166D was punctuation until Unicode 12.
  const bool is_punctuation =
      (category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO) || code == 0x166D;
  return is_ascii_symbol || is_punctuation ? Kind::kAlone : by_space(code);
}

Step split_by_kind(Kind (*kind_of)(char32_t)) {
  std::array<Kind, 0x80> ascii_kinds{};
  for (char32_t code = 0; code < ascii_kinds.size(); ++code) ascii_kinds[code] = kind_of(code);
  return [kind_of, ascii_kinds](Piece piece, const Sink& sink) {
    size_t begin = 0;
    Kind run = Kind::kSpace;
    const auto end_run = [&](size_t end) {
      if (run != Kind::kSpace)
        sink({piece.text.substr(begin, end - begin), piece.starts_input && begin == 0});
      begin = end;
    };
    for (size_t at = 0; at < piece.text.size();) {
      const auto [code, size] = first_character(piece.text.substr(at));
      const Kind kind = code < ascii_kinds.size() ? ascii_kinds[code] : kind_of(code);
      if (kind != run || kind == Kind::kAlone) end_run(at);
      run = kind;
      at += size;
    }
    end_run(piece.text.size());
  };
}

void prefix_space(Piece piece, const Sink& sink) {
  if (piece.text.starts_with(' ')) return sink(piece);
  sink({std::string(" ").append(piece.text), piece.starts_input});
}

void spell_bytes(Piece piece, const Sink& sink) { sink({to_byte_alphabet(piece.text), piece.starts_input}); }

Step mark_spaces(const Metaspace& metaspace) {
  return [metaspace, space = Pattern::literal(" ")](Piece piece, const Sink& sink) {
    std::string marked = space.replace(piece.text, metaspace.mark);
    const bool prepend = metaspace.prepend == Metaspace::Prepend::kAlways ||
                         (metaspace.prepend == Metaspace::Prepend::kFirst && piece.starts_input);
    if (prepend && !marked.starts_with(metaspace.mark)) marked.insert(0, metaspace.mark);
    sink({marked, piece.starts_input});
  };
}

}  // namespace

PreTokenizer::PreTokenizer(const Field& field) {
  for (const Field& step : field.steps("pretokenizers")) {
    const std::string type = step["type"].string();
    if (type == "ByteLevel") {
      if (byte_level_) step.fail("is a second ByteLevel, which is not supported");
      byte_level_ = true;
      if (step["add_prefix_space"].boolean_or(true)) steps_.emplace_back(prefix_space);
      if (step["use_regex"].boolean_or(true)) {
        steps_.push_back(split(Pattern::regex(kGpt2Words), Behavior::kIsolated));
      }
      steps_.emplace_back(spell_bytes);
    } else if (type == "Split") {
      steps_.push_back(split(Pattern::read(step["pattern"]), read_behavior(step["behavior"]),
                             step["invert"].boolean_or(false)));
    } else if (type == "Digits") {
      const bool individual = step["individual_digits"].boolean_or(false);
      steps_.push_back(
          split(Pattern::regex(R"(\p{N})"), individual ? Behavior::kIsolated : Behavior::kContiguous));
    } else if (type == "Punctuation") {
      const Field behavior = step["behavior"];
      steps_.push_back(split(Pattern::regex(kPunctuation),
                             behavior.present() ? read_behavior(behavior) : Behavior::kIsolated));
    } else if (type == "Metaspace") {
      const Metaspace metaspace(step);
      steps_.push_back(mark_spaces(metaspace));
      if (step["split"].boolean_or(true)) {
        steps_.push_back(split(Pattern::literal(metaspace.mark), Behavior::kMergedWithNext));
      }
    } else if (type == "BertPreTokenizer") {
      steps_.push_back(split_by_kind(by_space_and_punctuation));
    } else if (type == "Whitespace" || type == "WhitespaceSplit") {
      steps_.push_back(split_by_kind(type == "Whitespace" ? by_space_and_symbols : by_space));
    } else {
      step["type"].unsupported(
          "BertPreTokenizer, ByteLevel, Digits, Metaspace, Punctuation, Split, Whitespace, WhitespaceSplit, "
          "Sequence");
    }
  }
}

Sink PreTokenizer::feeding(Sink words) const {
  for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
    words = [&run = *step, next = std::move(words)](Piece piece) { run(piece, next); };
  }
  return words;
}

}  // namespace tenon::tokenization

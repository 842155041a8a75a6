#include "text/template/text.h"

#include <algorithm>
#include <cstring>

#include "text/template/template_error.h"
#include "text/template/unicode.h"

namespace tenon::jinja {
namespace {

bool starts_cased(std::string_view text) { return !text.empty() && is_cased(decode(take_first(text))); }

struct Gap {
  size_t begin;
  size_t end;
};

// The white space nearest to `side`: one character of it.
Gap find_space(Heap& heap, std::string_view text, Side side) {
  for (std::string_view rest = text; !rest.empty();) {
    heap.charge();
    const std::string_view character = side == Side::kLeft ? take_first(rest) : take_last(rest);
    const size_t offset = character.data() - text.data();
    if (is_space(decode(character))) return {offset, offset + character.size()};
  }
  return {kNotFound, kNotFound};
}

Gap find_separator(Heap& heap, std::string_view text, std::string_view separator, Side side) {
  const size_t offset = (side == Side::kLeft ? find_first : find_last)(heap, text, separator);
  return {offset, offset == kNotFound ? offset : offset + separator.size()};
}

Case case_for(Case target, char32_t code, bool first, bool after_cased) {
  switch (target) {
    case Case::kCapitalized:
      return first ? Case::kTitle : Case::kLower;
    case Case::kTitle:
      return after_cased ? Case::kLower : Case::kTitle;
    case Case::kSwapped:
      return is_upper(code) ? Case::kLower : Case::kUpper;
    default:
      return target;
  }
}

}  // namespace

// memmem takes linear time, whereas string_view::find can take the product of the lengths.
size_t find_first(Heap& heap, std::string_view text, std::string_view needle) {
  if (needle.empty()) return 0;
  if (needle.size() > text.size()) return kNotFound;
  const auto* found =
      static_cast<const char*>(memmem(text.data(), text.size(), needle.data(), needle.size()));
  const size_t offset = found ? found - text.data() : kNotFound;
  heap.charge_bytes(found ? offset + needle.size() : text.size());
  return offset;
}

size_t find_last(Heap& heap, std::string_view text, std::string_view needle) {
  if (needle.empty()) return text.size();
  if (needle.size() > text.size()) return kNotFound;
  for (size_t end = text.size() - needle.size() + 1; end > 0;) {
    const size_t offset = text.rfind(needle.front(), end - 1);
    heap.charge_bytes(needle.size() + (offset == kNotFound ? end : end - offset));
    if (offset == kNotFound || text.substr(offset).starts_with(needle)) return offset;
    end = offset;
  }
  return kNotFound;
}

int64_t text_length(Heap& heap, std::string_view text) {
  heap.charge_bytes(text.size());
  return static_cast<int64_t>(count_characters(text));
}

size_t byte_offset(Heap& heap, std::string_view text, int64_t index) {
  std::string_view rest = text;
  for (int64_t i = 0; i < index && !rest.empty(); ++i) take_first(rest);
  for (int64_t i = 0; i > index && !rest.empty(); --i) take_last(rest);
  heap.charge((text.size() - rest.size()) / 8);
  return index < 0 ? rest.size() : text.size() - rest.size();
}

std::string_view strip(Heap& heap, std::string_view text, Side side,
                       std::optional<std::string_view> characters) {
  const auto strips = [&](std::string_view character) {
    heap.charge();
    return characters ? find_first(heap, *characters, character) != kNotFound : is_space(decode(character));
  };
  if (side != Side::kRight) {
    for (std::string_view rest = text; !rest.empty() && strips(take_first(rest));) text = rest;
  }
  if (side != Side::kLeft) {
    for (std::string_view rest = text; !rest.empty() && strips(take_last(rest));) text = rest;
  }
  return text;
}

Values split(Heap& heap, std::string_view text, std::optional<std::string_view> separator, int64_t limit,
             Side side) {
  if (separator && separator->empty()) fail("the separator is empty");
  Values parts(heap.scratch());
  while (true) {
    if (!separator) text = strip(heap, text, side);
    if (std::ssize(parts) == limit) break;
    const Gap gap = separator ? find_separator(heap, text, *separator, side) : find_space(heap, text, side);
    if (gap.begin == kNotFound) break;
    const std::string_view before = text.substr(0, gap.begin);
    const std::string_view after = text.substr(gap.end);
    parts.push_back(Value::string(side == Side::kLeft ? before : after));
    text = side == Side::kLeft ? after : before;
  }
  if (separator || !text.empty()) parts.push_back(Value::string(text));
  if (side == Side::kRight) std::ranges::reverse(parts);
  return parts;
}

Values split_lines(Heap& heap, std::string_view text, bool keep_ends) {
  heap.charge(text.size());
  Values lines(heap.scratch());
  for (std::string_view rest = text; !rest.empty();) {
    const size_t size = text.size() - rest.size();
    const char32_t code = decode(take_first(rest));
    if (!is_line_break(code)) continue;
    if (code == '\r' && rest.starts_with('\n')) rest.remove_prefix(1);
    lines.push_back(Value::string(text.substr(0, keep_ends ? text.size() - rest.size() : size)));
    text = rest;
  }
  if (!text.empty()) lines.push_back(Value::string(text));
  return lines;
}

Value replace(Heap& heap, std::string_view text, std::string_view old, std::string_view fresh,
              int64_t limit) {
  TextBuilder out(heap);
  for (int64_t done = 0; done != limit; ++done) {
    const size_t offset = find_first(heap, text, old);
    if (offset == kNotFound && done == 0) return Value::string(text);
    if (offset == kNotFound) break;
    out << text.substr(0, offset) << fresh;
    text.remove_prefix(offset + old.size());
    if (!old.empty()) continue;
    if (text.empty()) break;
    out << take_first(text);
  }
  return (out << text).finish();
}

Value pad(Heap& heap, std::string_view text, int64_t width, Side side, std::string_view fill) {
  const int64_t length = text_length(heap, text);
  if (width <= length) return Value::string(text);
  const int64_t margin = width - length;
  int64_t left = side == Side::kLeft ? margin : 0;
  // Python puts the odd character on the left only if the width is odd too.
  if (side == Side::kBoth) left = margin / 2 + (margin & width & 1);
  TextBuilder out(heap);
  out.repeat(fill, left);
  out << text;
  out.repeat(fill, margin - left);
  return out.finish();
}

Value escape_html(Heap& heap, std::string_view text) {
  static constexpr std::string_view kSpecial = "&<>'\"";
  static constexpr std::string_view kEntities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  TextBuilder out(heap);
  for (const char& c : text) {
    const size_t special = kSpecial.find(c);
    out << (special == kNotFound ? std::string_view(&c, 1) : kEntities[special]);
  }
  return out.finish(Kind::kMarkup);
}

Value change_case(Heap& heap, std::string_view text, Case target) {
  heap.charge(text.size());
  TextBuilder out(heap);
  bool after_cased = false;
  for (bool first = true; !text.empty(); first = false) {
    const char32_t code = decode(take_first(text));
    const Case wanted = case_for(target, code, first, after_cased);
    if (wanted != Case::kLower) {
      out << (wanted == Case::kUpper ? to_upper(code) : to_title(code));
    } else if (code == U'Σ' && after_cased && !starts_cased(text)) {
      out << "ς";
    } else {
      out << to_lower(code);
    }
    after_cased = is_cased(code);
  }
  return out.finish();
}

}  // namespace tenon::jinja

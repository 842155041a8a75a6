#pragma once

#include <optional>

#include "text/template/heap.h"

// Python's string operations, charged to the render. Results are views of the input where they can be.
namespace tenon::jinja {

constexpr size_t kNotFound = std::string_view::npos;

// Byte offsets, or kNotFound.
size_t find_first(Heap& heap, std::string_view text, std::string_view needle);
size_t find_last(Heap& heap, std::string_view text, std::string_view needle);

int64_t text_length(Heap& heap, std::string_view text);
// Where character `index` starts, counting from the end if it is negative; clamped to the text.
size_t byte_offset(Heap& heap, std::string_view text, int64_t index);

enum class Side { kLeft, kRight, kBoth };

// Without `characters`, white space.
std::string_view strip(Heap& heap, std::string_view text, Side side,
                       std::optional<std::string_view> characters = std::nullopt);
// Splits at most `limit` times, unless that is negative, working from `side`. Without a separator, at runs
// of white space.
Values split(Heap& heap, std::string_view text, std::optional<std::string_view> separator, int64_t limit = -1,
             Side side = Side::kLeft);
Values split_lines(Heap& heap, std::string_view text, bool keep_ends);
// A negative `limit` means every occurrence.
Value replace(Heap& heap, std::string_view text, std::string_view old, std::string_view fresh, int64_t limit);
// Fills `side` up to `width` characters.
Value pad(Heap& heap, std::string_view text, int64_t width, Side side, std::string_view fill = " ");
Value escape_html(Heap& heap, std::string_view text);

enum class Case { kLower, kUpper, kCapitalized, kTitle, kSwapped };

Value change_case(Heap& heap, std::string_view text, Case target);

}  // namespace tenon::jinja

#pragma once

#include <initializer_list>
#include <ranges>
#include <string_view>
#include <utility>
#include "grammar/source.h"

namespace tenon {

// Draws the passages of a reply.
class Outline {
 public:
  using Filling = grammar::Passage::Filling;

  explicit Outline(grammar::Source& source) : source_(source) { source_.passages = {{}}; }

  int add(Filling filling, bool may_end = false) {
    source_.passages.push_back({filling, may_end});
    return static_cast<int>(source_.passages.size()) - 1;
  }
  void connect(int from, std::string_view marker, int to) {
    source_.passages[from].exits.push_back({.marker = std::string(marker), .next = to});
  }
  void connect_by_value(int from, int format, int to) {
    source_.passages[from].exits.push_back({"", format, to});
  }

  // A passage from which these markers, with any white space around them, lead to `last`.
  int leading_to(std::initializer_list<std::string_view> markers, int last) {
    for (const std::string_view marker : std::views::reverse(markers)) {
      const int before = add(Filling::kSpaces);
      connect(before, marker, std::exchange(last, before));
    }
    return last;
  }

  // One from which a text of this format does.
  int leading_to(grammar::Format format, Filling filling, int last) {
    source_.formats.push_back(std::move(format));
    const int before = add(filling);
    connect_by_value(before, static_cast<int>(source_.formats.size()) - 1, last);
    return before;
  }

  void begin_like(int passage) { source_.passages.front() = grammar::Passage(source_.passages[passage]); }
  bool takes_any_text(int passage) const { return source_.passages[passage].filling == Filling::kAnyText; }

 private:
  grammar::Source& source_;
};

}  // namespace tenon

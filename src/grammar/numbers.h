#pragma once

#include <limits>
#include <optional>
#include <vector>

#include "grammar/nfa.h"

namespace tenon::grammar {

// A long double holds every integer and every double that JSON is read into.
struct Bound {
  long double value = 0;
  bool is_exclusive = false;

  auto operator<=>(const Bound&) const = default;
};

struct NumberRange {
  static constexpr long double kInfinity = std::numeric_limits<long double>::infinity();

  Bound least{-kInfinity};
  Bound most{kInfinity};
  std::vector<double> divisors;

  void narrow_to(const NumberRange& other);
  bool is_empty() const;
  auto operator<=>(const NumberRange&) const = default;
};

// Enough characters for every double in a range with two bounds. A model that is held to one tends to go on
// writing digits.
std::optional<int> longest_text_in(const NumberRange& range);

// The JSON numbers in a range, at any precision. A bounded one may have an exponent if it has one digit
// before its point. Throws GrammarError.
Nfa texts_in(NumberRange range, bool only_integers);

}  // namespace tenon::grammar

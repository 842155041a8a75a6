#include "grammar/numbers.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "grammar/regex.h"
#include "grammar/source.h"

namespace tenon::grammar {
namespace {

constexpr int kMaxDivisorDigits = 4;

// Its first digit is worth 10^order. Neither end of `digits` is a zero, and so zero has none.
struct Decimal {
  // A fraction is as the schema spelt it, which the shortest spelling of its double recovers.
  Decimal(long double value, bool is_whole) : is_negative(value < 0) {
    if (value == 0) return;
    std::array<char, 32> buffer{};
    const auto magnitude = static_cast<double>(std::abs(value));
    if (is_whole || magnitude != std::abs(value)) {
      digits = fmt::format("{:.0f}", std::abs(value));
      order = static_cast<int>(digits.size()) - 1;
    } else {
      digits.assign(
          buffer.data(),
          std::to_chars(buffer.begin(), buffer.end(), magnitude, std::chars_format::scientific).ptr);
      order = std::stoi(digits.substr(digits.find('e') + 1));
      digits.resize(digits.find('e'));
      std::erase(digits, '.');
    }
    digits.resize(digits.find_last_not_of('0') + 1);
  }

  int sign() const { return digits.empty() ? 0 : is_negative ? -1 : 1; }

  bool is_negative;
  std::string digits;
  int order = 0;
};

int compare(int a, int b) { return (a > b ? 1 : 0) - (a < b ? 1 : 0); }

enum class Part : uint8_t { kStart, kMinus, kZero, kWhole, kPoint, kFraction, kE, kExponentSign, kExponent };

// What matters of the beginning of a number.
struct Reading {
  Part part = Part::kStart;
  bool is_negative = false;
  int order = 0;                // of its first significant digit, if that is read or comes next
  int significant = 0;          // digits read
  std::array<int, 2> versus{};  // how they compare with those of each bound
  int exponent_sign = 1;
  int exponent = 0;
  int remainder = 0;  // by the divisor's digits
  int decimals = 0;   // those that count towards the remainder

  auto operator<=>(const Reading&) const = default;
};

// Reads a number, in as few states as tell whether it is in range.
class NumberReader {
 public:
  NumberReader(const NumberRange& range, std::optional<double> divisor, bool only_integers)
      : only_integers_(only_integers), has_divisor_(divisor.has_value()) {
    for (const int side : {0, 1}) {
      const Bound bound = side == 0 ? range.least : range.most;
      if (std::isinf(bound.value)) continue;
      const Decimal& decimal = bounds_.at(side).emplace(bound.value, only_integers);
      is_exclusive_.at(side) = bound.is_exclusive;
      far_order_ = std::max(far_order_, std::abs(decimal.order) + 1);
      most_digits_ = std::max(most_digits_, static_cast<int>(decimal.digits.size()));
    }
    if (!divisor) return;
    const Decimal decimal(*divisor, false);
    const int zeros = decimal.order + 1 - static_cast<int>(decimal.digits.size());
    const std::string digits = decimal.digits + std::string(std::max(0, zeros), '0');
    if (digits.size() > kMaxDivisorDigits && digits != "10000")
      throw GrammarError("\"multipleOf\" is {}, and is supported only up to {} digits", *divisor,
                         kMaxDivisorDigits);
    modulus_ = std::stoi(digits);
    places_ = std::max(0, -zeros);
  }

  std::optional<Reading> after(Reading reading, char character) const {
    using enum Part;
    const Part part = reading.part;
    const auto in = [&](Part next) {
      reading.part = next;
      return std::optional(reading);
    };
    if (character >= '0' && character <= '9') {
      if (part == kZero) return std::nullopt;
      if (part >= kE) return add_to_exponent(reading, character - '0') ? in(kExponent) : std::nullopt;
      if (part <= kMinus && character == '0') return in(kZero);
      return add_digit(reading, character) ? in(part <= kWhole ? kWhole : kFraction) : std::nullopt;
    }
    if (character == '-' && part == kStart) {
      reading.is_negative = true;
      return in(kMinus);
    }
    if (only_integers_) return std::nullopt;
    if (character == '.' && (part == kZero || part == kWhole)) {
      if (part == kZero) reading.order = -1;
      return in(kPoint);
    }
    if ((character == 'e' || character == 'E') && (part == kWhole || part == kFraction))
      return reading.order == 0 && !has_divisor_ ? in(kE) : std::nullopt;
    if (part != kE || (character != '+' && character != '-')) return std::nullopt;
    reading.exponent_sign = character == '-' ? -1 : 1;
    return in(kExponentSign);
  }

  bool accepts(const Reading& reading) const {
    using enum Part;
    if (reading.part != kZero && reading.part != kWhole && reading.part != kFraction &&
        reading.part != kExponent)
      return false;
    int remainder = reading.remainder;
    for (int place = reading.decimals; place < places_; ++place) remainder = remainder * 10 % modulus_;
    const auto is_within = [&](int side, int inwards) {
      return !bounds_.at(side) || inwards * compared(reading, side) >= (is_exclusive_.at(side) ? 1 : 0);
    };
    // A minus before zero would only lead a model astray.
    return remainder == 0 && !(reading.is_negative && reading.significant == 0) && is_within(0, 1) &&
           is_within(1, -1);
  }

 private:
  bool add_digit(Reading& reading, char digit) const {
    const bool is_decimal = reading.part >= Part::kPoint;
    if (!is_decimal || reading.decimals < places_) {
      reading.remainder = (reading.remainder * 10 + digit - '0') % modulus_;
      reading.decimals += is_decimal ? 1 : 0;
    } else if (has_divisor_ && digit != '0') {
      return false;
    }
    if (reading.significant == 0 && digit == '0') {
      reading.order = std::max(reading.order - 1, -far_order_);
      return true;
    }
    if (reading.part == Part::kWhole) reading.order = std::min(reading.order + 1, far_order_);
    for (const int side : {0, 1}) {
      if (!bounds_.at(side) || reading.versus.at(side) != 0) continue;
      const std::string& digits = bounds_.at(side)->digits;
      reading.versus.at(side) =
          compare(digit, reading.significant < std::ssize(digits) ? digits[reading.significant] : '0');
    }
    const auto is_decided = [&](int side) { return !bounds_.at(side) || reading.versus.at(side) != 0; };
    reading.significant =
        is_decided(0) && is_decided(1) ? most_digits_ : std::min(reading.significant + 1, most_digits_);
    return true;
  }

  // It has two digits unless a bound needs three, so that no double rounds the number to zero.
  bool add_to_exponent(Reading& reading, int digit) const {
    int& exponent = reading.exponent;
    exponent = exponent * 10 + digit;
    if (exponent > (far_order_ > 99 ? 999 : 99)) return false;
    if (exponent > far_order_) exponent = exponent < 10 ? 9 : exponent < 100 ? 99 : 999;
    return true;
  }

  int compared(const Reading& reading, int side) const {
    const Decimal& bound = *bounds_.at(side);
    const int sign = reading.significant == 0 ? 0 : reading.is_negative ? -1 : 1;
    if (sign != bound.sign() || sign == 0) return compare(sign, bound.sign());
    const int by_order = compare(reading.order + reading.exponent_sign * reading.exponent, bound.order);
    const int by_length = reading.significant < std::ssize(bound.digits) ? -1 : 0;
    return sign * (by_order != 0                  ? by_order
                   : reading.versus.at(side) != 0 ? reading.versus.at(side)
                                                  : by_length);
  }

  bool only_integers_;
  bool has_divisor_;
  std::array<std::optional<Decimal>, 2> bounds_;
  std::array<bool, 2> is_exclusive_{};
  int far_order_ = 1;  // beyond that of both bounds
  int most_digits_ = 1;
  // The divisor is modulus_ / 10^places_.
  int modulus_ = 1;
  int places_ = 0;
};

// `inwards` is 1 for a lower bound and -1 for an upper. Readers round a number to a double before they
// compare it, so one that is only just inside an exclusive bound would be outside.
Bound made_inclusive(Bound bound, int inwards, bool only_integers) {
  if (std::isinf(bound.value)) return bound;
  if (only_integers) {
    const long double whole = inwards * std::ceil(inwards * bound.value);
    return {whole, bound.is_exclusive && whole == bound.value};
  }
  if (!bound.is_exclusive || bound.value == 0) return bound;
  return {std::nextafter(static_cast<double>(bound.value), inwards * std::numeric_limits<double>::max())};
}

Nfa texts_of_only(long double value, bool only_integers) {
  std::vector<std::string> spellings;
  if (value == std::trunc(value)) spellings.push_back(fmt::format("{:.0f}", value + 0));
  if (!only_integers && static_cast<double>(value) == value)
    spellings.push_back(fmt::format("{}", static_cast<double>(value)));
  return Nfa::of_literals(spellings);
}

}  // namespace

void NumberRange::narrow_to(const NumberRange& other) {
  least = std::max(least, other.least);
  if (other.most.value < most.value || (other.most.value == most.value && other.most.is_exclusive))
    most = other.most;
  divisors.insert(divisors.end(), other.divisors.begin(), other.divisors.end());
}

bool NumberRange::is_empty() const {
  return least.value > most.value || (least.value == most.value && (least.is_exclusive || most.is_exclusive));
}

std::optional<int> longest_text_in(const NumberRange& range) {
  constexpr int kLongestDouble = 24;
  const long double largest = std::max({1.0L, std::abs(range.least.value), std::abs(range.most.value)});
  if (std::isinf(largest)) return std::nullopt;
  return kLongestDouble + static_cast<int>(std::log10(largest));
}

Nfa texts_in(NumberRange range, bool only_integers) {
  if (range.is_empty()) return {};
  if (range == NumberRange() && !only_integers)
    return texts_matching(R"(-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?)");
  if (range.least == range.most && range.divisors.empty())
    return texts_of_only(range.least.value, only_integers);
  range.least = made_inclusive(range.least, 1, only_integers);
  range.most = made_inclusive(range.most, -1, only_integers);
  const auto texts_with = [&](std::optional<double> divisor) {
    const NumberReader reader(range, divisor, only_integers);
    return Nfa::of_reader(
        Reading{}, "0123456789-+.eE",
        [&](const Reading& reading, char next) { return reader.after(reading, next); },
        [&](const Reading& reading) { return reader.accepts(reading); });
  };
  if (range.divisors.empty()) return texts_with(std::nullopt);
  Nfa texts = texts_with(range.divisors.front());
  for (const double divisor : std::span(range.divisors).subspan(1)) texts = texts & texts_with(divisor);
  return texts;
}

}  // namespace tenon::grammar

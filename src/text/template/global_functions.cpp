#include <chrono>
#include <ctime>
#include <utility>

#include "text/template/access.h"
#include "text/template/builtins.h"
#include "text/template/operators.h"
#include "text/template/printing.h"
#include "text/template/template_error.h"

namespace tenon::jinja {
namespace {

Value range(const Call& call) {
  const Items bounds = call.positional;
  if (bounds.empty() || bounds.size() > 3 || !call.keywords.empty())
    fail("'range' takes one to three integers");
  const int64_t stop = bounds[bounds.size() == 1 ? 0 : 1].expect_integer();
  const int64_t step = bounds.size() == 3 ? bounds[2].expect_integer() : 1;
  if (step == 0) fail("a range's step cannot be zero");
  Values numbers(call.heap.scratch());
  for (int64_t i = bounds.size() == 1 ? 0 : bounds[0].expect_integer(); step > 0 ? i < stop : i > stop;) {
    if (std::ssize(numbers) == kMaxRange) fail("a range is longer than the limit of {}", kMaxRange);
    numbers.push_back(Value::integer(i));
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return call.heap.array(numbers, Kind::kRange);
}

// From a dict or a list of pairs, and then from keywords.
Entries gather_entries(const Call& call) {
  if (call.positional.size() > 1) fail("'{}' takes at most one positional argument", call.name);
  Entries entries(call.heap.scratch());
  for (const Value source : call.positional) {
    source.expect_defined();
    if (source.is(Kind::kDict)) {
      entries.assign(source.entries().begin(), source.entries().end());
      continue;
    }
    for (const Value item : iterate(call.heap, source)) {
      const Items pair = iterate(call.heap, item);
      if (pair.size() != 2) fail("'{}' needs pairs, not items of length {}", call.name, pair.size());
      set_key(call.heap, entries, pair[0], pair[1]);
    }
  }
  for (const Entry& keyword : call.keywords) set_key(call.heap, entries, keyword.key, keyword.value);
  return entries;
}

Value make_dict(const Call& call) { return call.heap.dict(gather_entries(call)); }

Value make_namespace(const Call& call) { return call.heap.make_namespace(gather_entries(call)); }

// A joiner's state is a namespace of one entry, whose key is the separator and whose value comes next.
Value next_separator(const Call& call) {
  call.no_parameters();
  Entry& state = call.self.as<Entries>().front();
  return std::exchange(state.value, state.key);
}

Value make_joiner(const Call& call) {
  static constexpr Builtin kNext{"joiner", next_separator};
  const auto [separator] = call.parameters(0, "sep");
  const Entry state{separator.value_or(Value::string(", ")), Value::string("")};
  return bind(call.heap, kNext, call.heap.make_namespace({&state, 1}));
}

Value raise_exception(const Call& call) {
  const auto [message] = call.parameters(1, "message");
  throw RaisedError("{}", to_text(call.heap, *message));
}

// Local time with no zone, as Python's datetime.now() has it.
Value strftime_now(const Call& call) {
  const auto [format] = call.parameters(1, "format");
  const auto now = std::chrono::system_clock::now();
  const std::time_t seconds = std::chrono::system_clock::to_time_t(now);
  std::tm local{};
  localtime_r(&seconds, &local);

  TextBuilder out(call.heap);
  std::string_view rest = format.text();
  call.heap.charge(rest.size());
  for (size_t percent = 0; (percent = rest.find('%')) != rest.npos;) {
    const size_t letter = rest.find_first_not_of("-_^#0123456789EO", percent + 1);
    if (letter == rest.npos) break;
    const std::string directive(rest.substr(percent, letter + 1 - percent));
    out << rest.substr(0, percent);
    rest.remove_prefix(letter + 1);
    if (directive == "%f") {
      out << fmt::format("{:06}", now.time_since_epoch() / std::chrono::microseconds(1) % 1'000'000);
    } else if (directive != "%z" && directive != "%Z") {
      char field[128];
      out << std::string_view(field, std::strftime(field, sizeof(field), directive.c_str(), &local));
    }
  }
  return (out << rest).finish();
}

constexpr Builtin kFunctions[] = {
    {"dict", make_dict}, {"joiner", make_joiner},        {"namespace", make_namespace},
    {"range", range},    {"strftime_now", strftime_now}, {"raise_exception", raise_exception},
};

}  // namespace

Builtins global_functions() { return kFunctions; }

}  // namespace tenon::jinja

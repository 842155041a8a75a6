#include <algorithm>
#include <cctype>
#include <numeric>

#include "base/error.h"
#include "frontend/flags.h"
#include "frontend/flags_value.h"

namespace tenon {
namespace {

// One way to write a flag.
struct Spelling {
  std::string text;
  const Flag* flag;
  bool negated = false;
};

std::vector<Spelling> all_spellings() {
  std::vector<Spelling> spellings;
  for (const Flag& flag : serve_flags()) {
    spellings.push_back({fmt::format("--{}", flag.name), &flag});
    if (!flag.alias.empty()) spellings.push_back({std::string(flag.alias), &flag});
    if (flag.arity == Flag::Arity::kSwitch)
      spellings.push_back({fmt::format("--no-{}", flag.name), &flag, true});
  }
  return spellings;
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  for (const char c : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (c == b[j - 1] ? 0 : 1)});
      diagonal = row[j];
      row[j] = best;
    }
  }
  return row.back();
}

[[noreturn]] void reject_unknown(const std::vector<Spelling>& spellings, const std::string& name) {
  const std::string shown = excerpt(name);
  const auto distance = [&](const Spelling& spelling) { return edit_distance(shown, spelling.text); };
  const Spelling& nearest = *std::ranges::min_element(spellings, {}, distance);
  if (distance(nearest) <= shown.size() / 3)
    throw UsageError("unknown flag {}; did you mean {}?", shown, nearest.text);
  throw UsageError("unknown flag {}; `tenon serve --help` lists the flags", shown);
}

// vLLM takes any unambiguous beginning of a flag, and launch scripts rely on it: --tensor-parallel 2.
const Spelling& look_up(const std::vector<Spelling>& spellings, std::string name) {
  std::ranges::replace(name, '_', '-');
  if (const auto exact = std::ranges::find(spellings, name, &Spelling::text); exact != spellings.end())
    return *exact;
  std::vector<const Spelling*> longer;
  for (const Spelling& spelling : spellings) {
    const bool same_flag = !longer.empty() && longer.back()->flag == spelling.flag;
    if (name.size() > 2 && spelling.text.starts_with(name) && !same_flag) longer.push_back(&spelling);
  }
  if (longer.empty()) reject_unknown(spellings, name);
  if (longer.size() == 1) return *longer.front();
  std::string listed;
  for (const Spelling* spelling : longer) listed += (listed.empty() ? "" : ", ") + spelling->text;
  throw UsageError("{} is ambiguous: it begins {}", name, listed);
}

// Not so "-1", nor a text with a space such as a template.
bool looks_like_flag(std::string_view argument) {
  const std::string_view name = argument.substr(0, argument.find('='));
  return name.size() > 1 && name[0] == '-' &&
         (name[1] == '-' || std::isalpha(static_cast<unsigned char>(name[1])) != 0) &&
         name.find(' ') == std::string_view::npos;
}

// The whole object that `flag` has once `keys` of it are set to `values`.
GivenFlag with_member(const Flag& flag, const std::string& keys, const std::vector<std::string>& values,
                      std::span<const GivenFlag> earlier) {
  const std::string source = fmt::format("--{}", flag.name);
  if (!flag.takes_json()) {
    throw UsageError("{}.{}: give {} one value instead of a key after a dot", source, excerpt(keys), source);
  }
  std::string object = "{}";
  const auto last = std::ranges::find(earlier.rbegin(), earlier.rend(), &flag, &GivenFlag::flag);
  if (last != earlier.rend()) {
    if (const FlagValue whole(source, last->values); !whole.is_none()) object = whole.json_object();
  }
  FlagValue(source + "." + excerpt(keys), values).store_at(object, keys);
  return {&flag, {object}};
}

// Takes the flag at the front of `rest`, with its values.
GivenFlag take_flag(const std::vector<Spelling>& spellings, std::span<const std::string>& rest,
                    std::span<const GivenFlag> earlier) {
  const std::string& argument = rest.front();
  rest = rest.subspan(1);
  const size_t equals = argument.find('=');
  const std::string name = argument.substr(0, equals);
  const size_t dot = name.find('.');
  const Spelling& spelling = look_up(spellings, name.substr(0, dot));
  const Flag& flag = *spelling.flag;
  std::vector<std::string> values;
  if (equals != std::string::npos) values.push_back(argument.substr(equals + 1));

  if (flag.arity == Flag::Arity::kSwitch && dot == std::string::npos) {
    const bool on = values.empty() || FlagValue(spelling.text, values).boolean();
    return {&flag, {on != spelling.negated ? "true" : "false"}};
  }
  const bool takes_many = flag.arity == Flag::Arity::kMany && values.empty();
  for (; !rest.empty() && !looks_like_flag(rest.front()) && (values.empty() || takes_many);
       rest = rest.subspan(1)) {
    values.push_back(rest.front());
  }
  if (values.empty()) throw UsageError("--{} needs a value", flag.name);
  if (dot != std::string::npos) return with_member(flag, name.substr(dot + 1), values, earlier);
  return {&flag, std::move(values)};
}

}  // namespace

std::vector<GivenFlag> split_arguments(std::span<const std::string> arguments) {
  const std::vector<Spelling> spellings = all_spellings();
  const Flag* model = look_up(spellings, "--model").flag;
  std::vector<GivenFlag> given;
  while (!arguments.empty()) {
    if (looks_like_flag(arguments.front())) {
      given.push_back(take_flag(spellings, arguments, given));
      continue;
    }
    if (const auto earlier = std::ranges::find(given, model, &GivenFlag::flag); earlier != given.end()) {
      throw UsageError("unexpected argument '{}': the model is already '{}'", excerpt(arguments.front()),
                       excerpt(earlier->values.front()));
    }
    given.push_back({model, {arguments.front()}});
    arguments = arguments.subspan(1);
  }
  return given;
}

}  // namespace tenon

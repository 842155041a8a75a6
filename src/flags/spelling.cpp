#include "flags/spelling.h"

#include <algorithm>
#include <numeric>

#include "base/edit_distance.h"
#include "base/error.h"
#include "flags/value.h"

namespace tenon {
namespace {

std::vector<Spelling> list_spellings() {
  std::vector<Spelling> all;
  for (const Flag& flag : serve_flags()) {
    all.push_back({fmt::format("--{}", flag.name), &flag});
    if (!flag.alias.empty()) all.push_back({std::string(flag.alias), &flag});
    if (flag.arity == Flag::Arity::kSwitch) all.push_back({fmt::format("--no-{}", flag.name), &flag, true});
  }
  return all;
}

const std::vector<Spelling>& spellings() {
  static const std::vector<Spelling> all = list_spellings();
  return all;
}

// Null if none is near enough to be what was meant.
const Spelling* nearest_to(std::string_view name) {
  const Spelling* nearest = nullptr;
  size_t least = name.size() / 3 + 1;
  for (const Spelling& spelling : spellings()) {
    if (const size_t distance = edit_distance(name, spelling.text); distance < least) {
      nearest = &spelling;
      least = distance;
    }
  }
  return nearest;
}

// A spelling of each flag that begins with `name`. If Tenon acts on some of them, only those.
std::vector<const Spelling*> completions_of(std::string_view name) {
  std::vector<const Spelling*> longer;
  for (const Spelling& spelling : spellings()) {
    const bool same_flag = !longer.empty() && longer.back()->flag == spelling.flag;
    if (name.size() > 2 && spelling.text.starts_with(name) && !same_flag) longer.push_back(&spelling);
  }
  const auto is_foreign = [](const Spelling* one) { return one->flag->support != Flag::Support::kHonoured; };
  if (!std::ranges::all_of(longer, is_foreign)) std::erase_if(longer, is_foreign);
  return longer;
}

// A value that has run into a flag's name may be a secret, so no more is shown than could be a name.
std::string without_value(std::string_view name) {
  size_t end = name.find_first_of(" \t:=");
  for (const Spelling& spelling : spellings()) {
    // A letter or two more is a slip of the hand.
    if (spelling.flag->secret && name.starts_with(spelling.text) && name.size() > spelling.text.size() + 2) {
      end = spelling.text.size();
    }
  }
  return excerpt(name.substr(0, end)) + (end == std::string_view::npos ? "" : "...");
}

}  // namespace

const Spelling& look_up_flag(std::string name) {
  std::ranges::replace(name, '_', '-');
  if (const auto exact = std::ranges::find(spellings(), name, &Spelling::text); exact != spellings().end()) {
    return *exact;
  }
  // vLLM takes any unambiguous beginning of a flag, and launch scripts rely on it: --tensor-parallel 2.
  const std::vector<const Spelling*> longer = completions_of(name);
  if (longer.size() == 1) return *longer.front();
  if (!longer.empty()) {
    std::string listed;
    for (const Spelling* spelling : longer) listed += (listed.empty() ? "" : ", ") + spelling->text;
    throw UsageError("{} is ambiguous: it begins {}", name, listed);
  }
  const std::string shown = without_value(name);
  if (const Spelling* nearest = nearest_to(shown)) {
    throw UsageError("unknown flag {}; did you mean {}?", shown, nearest->text);
  }
  throw UsageError("unknown flag {}; `tenon serve --help` lists the flags", shown);
}

const Flag& find_flag(std::string name) { return *look_up_flag(std::move(name)).flag; }

GivenFlag given_switch(const Spelling& spelling, bool on) {
  return {spelling.flag, {on != spelling.negated ? "true" : "false"}};
}

}  // namespace tenon

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "flags/flags.h"
#include "flags/spelling.h"
#include "flags/value.h"

namespace tenon {
namespace {

// Not so "-1", nor a text with a space such as a template.
bool looks_like_flag(std::string_view argument) {
  const std::string_view name = argument.substr(0, argument.find('='));
  return name.size() > 1 && name[0] == '-' &&
         (name[1] == '-' || std::isalpha(static_cast<unsigned char>(name[1])) != 0) &&
         name.find(' ') == std::string_view::npos;
}

// vLLM's one flag whose value may follow with nothing between: -O3.
std::string with_equals(const std::string& argument) {
  const bool joined = argument.size() > 2 && argument.starts_with("-O") && argument[2] != '=';
  return joined ? "-O=" + argument.substr(2) : argument;
}

// Takes the flag at the front of `rest`, with its values.
GivenFlag take_flag(std::span<const std::string>& rest) {
  const std::string argument = with_equals(rest.front());
  rest = rest.subspan(1);
  const size_t equals = argument.find('=');
  const std::string name = argument.substr(0, equals);
  const size_t dot = name.find('.');
  const Spelling& spelling = look_up_flag(name.substr(0, dot));
  const Flag& flag = *spelling.flag;
  std::vector<std::string> values;
  if (equals != std::string::npos) values.push_back(argument.substr(equals + 1));

  if (flag.arity == Flag::Arity::kSwitch && dot == std::string::npos) {
    return given_switch(spelling, values.empty() || FlagValue(spelling.text, values).boolean());
  }
  const bool takes_many = flag.arity == Flag::Arity::kMany && values.empty();
  for (; !rest.empty() && !looks_like_flag(rest.front()) && (values.empty() || takes_many);
       rest = rest.subspan(1)) {
    values.push_back(rest.front());
  }
  if (values.empty()) throw UsageError("--{} needs a value", flag.name);
  return {&flag, std::move(values), dot == std::string::npos ? "" : name.substr(dot)};
}

// Takes the model's name from the front of `rest`.
GivenFlag take_model(std::span<const std::string>& rest, std::span<const GivenFlag> earlier) {
  const std::string& argument = rest.front();
  rest = rest.subspan(1);
  if (argument.starts_with("--")) {
    throw UsageError("{} and its value are one argument; give them as two, or with = between them",
                     look_up_flag(argument.substr(0, argument.find(' '))).text);
  }
  const Flag* model = &find_flag("--model");
  const auto named = std::ranges::find(earlier, model, &GivenFlag::flag);
  if (named == earlier.end()) return {model, {argument}};
  const std::string already = excerpt(named->values.front());
  if (earlier.back().flag->secret) {
    throw UsageError("unexpected argument after --{}: the model is already '{}'", earlier.back().flag->name,
                     already);
  }
  throw UsageError("unexpected argument '{}': the model is already '{}'", excerpt(argument), already);
}

// A key that begins with a dash would otherwise be quoted as an unknown flag.
void check_word_after_secret(const Flag& secret, const std::string& word) {
  if (word.starts_with("--")) return;
  try {
    look_up_flag(word.starts_with("-O") ? "-O" : word.substr(0, word.find_first_of("=.")));
  } catch (const UsageError&) {
    throw UsageError("what follows --{0} begins with a dash, but is not a flag; write --{0}=VALUE",
                     secret.name);
  }
}

}  // namespace

std::vector<GivenFlag> split_arguments(std::span<const std::string> arguments) {
  std::vector<GivenFlag> given;
  while (!arguments.empty()) {
    if (!looks_like_flag(arguments.front())) {
      given.push_back(take_model(arguments, given));
      continue;
    }
    if (!given.empty() && given.back().flag->secret) {
      check_word_after_secret(*given.back().flag, arguments.front());
    }
    given.push_back(take_flag(arguments));
  }
  return given;
}

}  // namespace tenon

#include <fmt/core.h>

#include <algorithm>

#include "flags/flags.h"

namespace tenon {
namespace {

constexpr size_t kWidth = 100;

// Appends `words` to the last line of `page`, and goes on in further lines, all from column `indent`.
void append_wrapped(std::string& page, std::string_view words, size_t indent) {
  const auto column = [&] { return page.size() - (page.rfind('\n') + 1); };
  if (column() >= indent) page += '\n';
  while (!words.empty()) {
    const std::string_view word = words.substr(0, words.find(' '));
    if (column() > indent && column() + 1 + word.size() > kWidth) page += '\n';
    page.append(column() < indent ? indent - column() : 1, ' ');
    page += word;
    words.remove_prefix(std::min(words.size(), word.size() + 1));
  }
  page += '\n';
}

void append_flag(std::string& page, const Flag& flag) {
  constexpr size_t kHelpColumn = 38;
  page += flag.arity == Flag::Arity::kSwitch ? fmt::format("  --[no-]{}", flag.name)
                                             : fmt::format("  --{}", flag.name);
  if (!flag.alias.empty()) page += fmt::format(", {}", flag.alias);
  if (!flag.placeholder.empty()) page += fmt::format(" {}", flag.placeholder);
  std::string help(flag.help);
  std::erase(help, '`');
  if (!flag.default_value.empty()) help += fmt::format(" [{}]", flag.default_value);
  append_wrapped(page, help, kHelpColumn);
}

void append_names(std::string& page, std::string_view heading, Flag::Support support) {
  std::string names;
  for (const Flag& flag : serve_flags()) {
    if (flag.support == support) names += fmt::format("--{} ", flag.name);
  }
  page += fmt::format("\n{}:\n", heading);
  append_wrapped(page, names, 2);
}

}  // namespace

bool asks_for_help(std::span<const std::string> arguments) {
  return std::ranges::any_of(arguments, [](const std::string& argument) {
    return argument == "-h" || argument == "--help" || argument.starts_with("--help=");
  });
}

std::string describe_flags(std::span<const std::string> arguments) {
  std::string page =
      "Flags have vLLM's names, with - or _. A later flag overrides an earlier one. [Defaults] follow.\n";
  std::string_view group;
  for (const Flag& flag : serve_flags()) {
    if (flag.support != Flag::Support::kHonoured) continue;
    if (flag.group != group) page += fmt::format("\n{}:\n", flag.group);
    group = flag.group;
    append_flag(page, flag);
  }
  if (std::ranges::count(arguments, "--help=all") == 0) {
    return page +
           "\nvLLM's other flags have nothing to do, or are refused with the reason: --help=all names "
           "them.\n";
  }
  append_names(page, "Accepted, with nothing to do in Tenon", Flag::Support::kNothingToDo);
  append_names(page, "Refused with the reason, unless they ask for nothing (-dp 1, --quantization None)",
               Flag::Support::kRefused);
  return page;
}

}  // namespace tenon

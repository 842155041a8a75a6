#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <iterator>

#include "base/error.h"
#include "flags/config_file.h"
#include "flags/flags.h"
#include "flags/value.h"

namespace tenon {
namespace {

constexpr const char* kCacheSpace = "VLLM_CPU_KVCACHE_SPACE";
// Read by Tenon, though not as the value of a flag.
constexpr auto kOtherVariables = std::to_array<std::string_view>({kCacheSpace, "VLLM_LOG_STATS_INTERVAL"});

std::string variable(const char* name) {
  const char* value = name != nullptr ? std::getenv(name) : nullptr;
  return value != nullptr ? value : "";
}

const GivenFlag* last_given(std::span<const GivenFlag> given, std::string_view name) {
  const auto last = std::ranges::find(given.rbegin(), given.rend(), name,
                                      [](const GivenFlag& one) { return one.flag->name; });
  return last == given.rend() ? nullptr : &*last;
}

FlagValue value_of(const GivenFlag& one) { return {fmt::format("--{}", one.flag->name), one.values}; }

// Runs `action`, and has any error say where the flag came from.
void with_origin(const GivenFlag& one, const std::function<void()>& action) {
  try {
    action();
  } catch (const UsageError& error) {
    if (one.origin.empty()) throw;
    throw UsageError("{}: {}", one.origin, error.what());
  }
}

// From the weakest source to the strongest: the environment, the files, and the rest of `given`.
std::vector<GivenFlag> from_all_sources(std::span<const GivenFlag> given) {
  std::vector<GivenFlag> all;
  for (const Flag& flag : serve_flags()) {
    // An empty key is most likely one that failed to arrive, and must not leave the server open.
    const bool is_set = flag.variable != nullptr && std::getenv(flag.variable) != nullptr;
    const bool counts_if_empty = is_set && flag.secret && last_given(given, flag.name) == nullptr;
    if (const std::string text = variable(flag.variable); !text.empty() || counts_if_empty) {
      all.push_back({.flag = &flag, .values = {text}, .origin = flag.variable});
    }
  }
  for (const GivenFlag& one : given) {
    if (one.flag->name != "config" || value_of(one).is_none()) continue;
    std::ranges::move(read_config_file(value_of(one).nonempty_text()), std::back_inserter(all));
  }
  all.insert(all.end(), given.begin(), given.end());
  return all;
}

// The whole object that a flag has once the member that `one` names is set.
GivenFlag with_member(const GivenFlag& one, const GivenFlag* earlier) {
  const std::string name = fmt::format("--{}", one.flag->name);
  const std::string source = name + (one.flag->secret ? "" : excerpt(one.keys));
  if (!one.flag->takes_json()) {
    throw UsageError("{}: give {} one value instead of a key after a dot", source, name);
  }
  std::string object = "{}";
  if (earlier != nullptr && !value_of(*earlier).is_none()) object = value_of(*earlier).json_object();
  FlagValue(source, one.values).store_at(object, std::string_view(one.keys).substr(1));
  return {.flag = one.flag, .values = {object}, .origin = one.origin};
}

// Each in its place, so that it overrides what comes before it and yields to what comes after.
std::vector<GivenFlag> expand_shorthands(std::span<const GivenFlag> given) {
  std::vector<GivenFlag> expanded;
  for (const GivenFlag& one : given) {
    with_origin(one, [&] {
      if (!one.keys.empty()) {
        expanded.push_back(with_member(one, last_given(expanded, one.flag->name)));
      } else if (one.flag->expand != nullptr) {
        std::ranges::move(split_arguments(one.flag->expand(value_of(one))), std::back_inserter(expanded));
      } else {
        expanded.push_back(one);
      }
    });
  }
  return expanded;
}

void apply_cache_space(ServeSettings& settings) {
  const std::string text = variable(kCacheSpace);
  if (settings.serve.engine.device != Device::kCpu || text.empty()) return;
  const FlagValue value(kCacheSpace, {&text, 1});
  const double bytes = value.number() * 0x1p30;
  if (bytes < 0 || bytes >= 0x1p63) value.reject("a number of GiB");
  // Zero is vLLM's way to leave the size open.
  if (bytes == 0) return;
  settings.cpu_cache_bytes = static_cast<uint64_t>(bytes);
  settings.resolved.push_back(fmt::format("{}={}", kCacheSpace, text));
}

bool asks_for_nothing(const Flag& flag, const FlagValue& value, size_t count) {
  const std::string& text = value.text();
  if (!flag.harmless.empty() && count == 1 && std::ranges::count(flag.harmless, text) > 0) return true;
  if (flag.arity == Flag::Arity::kSwitch) return flag.harmless.empty() && !value.boolean();
  return count == 1 && (value.is_none() || text.empty() || text == "{}" || text == "[]");
}

// As it could be written on a command line.
std::string shown(const GivenFlag& one) {
  const Flag& flag = *one.flag;
  if (flag.arity == Flag::Arity::kSwitch) {
    return fmt::format("--{}{}", value_of(one).boolean() ? "" : "no-", flag.name);
  }
  std::string text = fmt::format("--{}", flag.name);
  for (const std::string& value : one.values) text += " " + (flag.secret ? "***" : excerpt(value));
  return text;
}

void apply(const GivenFlag& one, ServeSettings& settings) {
  const Flag& flag = *one.flag;
  if (flag.support == Flag::Support::kHonoured) {
    if (flag.apply != nullptr) flag.apply(settings, value_of(one));
    settings.resolved.push_back(shown(one));
  } else if (flag.support == Flag::Support::kNothingToDo ||
             asks_for_nothing(flag, value_of(one), one.values.size())) {
    settings.without_effect.push_back(shown(one));
  } else {
    // Only a flag with a set of known values has its value shown; another's may hold a secret.
    throw UsageError("{} is not supported: {}",
                     flag.harmless.empty() ? fmt::format("--{}", flag.name) : shown(one), flag.help);
  }
}

}  // namespace

ServeSettings resolve_flags(std::span<const GivenFlag> given) {
  ServeSettings settings;
  settings.serve.engine.device_is_open = true;
  settings.serve.engine.speculation_is_open = true;
  const std::vector<GivenFlag> expanded = expand_shorthands(from_all_sources(given));
  for (const Flag& flag : serve_flags()) {
    if (const GivenFlag* last = last_given(expanded, flag.name)) {
      with_origin(*last, [&] { apply(*last, settings); });
    }
  }
  if (last_given(expanded, "kv-cache-memory-bytes") == nullptr) apply_cache_space(settings);
  if (settings.serve.model.empty()) {
    throw UsageError("no model was given; a folder or a Hugging Face name comes before the flags");
  }
  return settings;
}

std::vector<std::string> ignored_variables() {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string_view name = text.substr(0, text.find('='));
    const auto reads_it = [&](const Flag& flag) { return flag.variable != nullptr && flag.variable == name; };
    if (name.starts_with("VLLM_") && std::ranges::count(kOtherVariables, name) == 0 &&
        std::ranges::none_of(serve_flags(), reads_it)) {
      names.push_back(excerpt(name));
    }
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace tenon

#include <algorithm>
#include <cstdlib>
#include <iterator>

#include "base/error.h"
#include "frontend/flags.h"
#include "frontend/flags_value.h"

namespace tenon {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

const GivenFlag* last_given(std::span<const GivenFlag> given, std::string_view name) {
  const auto last = std::ranges::find(given.rbegin(), given.rend(), name,
                                      [](const GivenFlag& one) { return one.flag->name; });
  return last == given.rend() ? nullptr : &*last;
}

// Each in its place, so that it overrides what comes before it and yields to what comes after.
std::vector<GivenFlag> expand_shorthands(std::span<const GivenFlag> given) {
  std::vector<GivenFlag> expanded;
  for (const GivenFlag& one : given) {
    if (one.flag->expand == nullptr) {
      expanded.push_back(one);
      continue;
    }
    const FlagValue value(fmt::format("--{}", one.flag->name), one.values);
    std::ranges::move(split_arguments(one.flag->expand(value)), std::back_inserter(expanded));
  }
  return expanded;
}

void apply_environment(std::span<const GivenFlag> given, ServeSettings& settings) {
  // Someone who set it believes that the server is locked.
  if (!variable("VLLM_API_KEY").empty()) {
    const Flag& flag = *std::ranges::find(serve_flags(), "api-key", &Flag::name);
    throw UsageError("VLLM_API_KEY is set, but {}", flag.help);
  }
  if (settings.serve.engine.device != Device::kCpu || last_given(given, "kv-cache-memory-bytes") != nullptr)
    return;
  if (const std::string text = variable("VLLM_CPU_KVCACHE_SPACE"); !text.empty()) {
    const FlagValue value("VLLM_CPU_KVCACHE_SPACE", {&text, 1});
    const double bytes = value.number() * 0x1p30;
    if (bytes < 0 || bytes >= 0x1p63) value.reject("a number of GiB");
    // Zero is vLLM's way to leave the size open.
    if (bytes > 0) settings.serve.engine.kv_cache_memory_bytes = static_cast<uint64_t>(bytes);
  }
}

bool asks_for_nothing(const Flag& flag, const FlagValue& value) {
  if (flag.arity == Flag::Arity::kSwitch) return !value.boolean();
  // "None" would make a poor key, but whoever gives it expects it to be checked.
  if (flag.arity == Flag::Arity::kOne && value.is_none()) return true;
  return std::ranges::find(flag.harmless, value.text()) != flag.harmless.end();
}

void refuse(const Flag& flag, const FlagValue& value) {
  // Only a flag with a set of known values has its value shown; another's may be a secret.
  const std::string shown = flag.harmless.empty() ? "" : " " + excerpt(value.text());
  throw UsageError("--{}{} is not supported: {}", flag.name, shown, flag.help);
}

}  // namespace

ServeSettings resolve_flags(std::span<const GivenFlag> given) {
  ServeSettings settings;
  const std::vector<GivenFlag> expanded = expand_shorthands(given);
  for (const Flag& flag : serve_flags()) {
    const GivenFlag* last = last_given(expanded, flag.name);
    if (last == nullptr) continue;
    const std::string source = fmt::format("--{}", flag.name);
    const FlagValue value(source, last->values);
    if (flag.support == Flag::Support::kHonoured) {
      flag.apply(settings, value);
      continue;
    }
    if (flag.support == Flag::Support::kRefused && !asks_for_nothing(flag, value)) refuse(flag, value);
    if (flag.arity == Flag::Arity::kSwitch) {
      settings.without_effect.push_back(value.boolean() ? source : fmt::format("--no-{}", flag.name));
    } else {
      settings.without_effect.push_back(source + " " + excerpt(value.text()));
    }
  }
  apply_environment(expanded, settings);
  if (settings.serve.model.empty()) {
    throw UsageError("no model was given; a folder or a Hugging Face name comes before the flags");
  }
  return settings;
}

}  // namespace tenon

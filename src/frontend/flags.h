#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "frontend/options.h"
#include "hub/hub.h"

// One table defines every flag of `tenon serve` and `tenon plan`. Parsing, --help and suggestions are all
// read from it.
namespace tenon {

class FlagValue;

// Everything that the flags say.
struct ServeSettings {
  ServeOptions serve;
  HubOptions hub;
  std::string tokenizer;           // empty: the model's
  std::string tokenizer_revision;  // empty: the model's revision for its own tokenizer, else "main"
  // The flags that were given but have no effect, for a log line.
  std::vector<std::string> without_effect;
};

struct Flag {
  enum class Arity {
    kSwitch,  // also has a --no- form, and takes =true or =false
    kOne,
    kMany,
  };
  enum class Support { kHonoured, kNothingToDo, kRefused };

  std::string_view name;  // without dashes in front, and with dashes between words
  Arity arity = Arity::kOne;
  std::string_view placeholder;
  std::string_view default_value;  // as a user would write it; empty if it cannot be written
  std::string_view help;           // for a refused flag, the reason
  // Only honoured flags have it, or `expand`. Throws UsageError.
  void (*apply)(ServeSettings& settings, const FlagValue& value) = nullptr;
  std::string_view alias;  // a whole other spelling, such as "-tp"
  Support support = Support::kHonoured;
  // Values at which a refused flag asks for nothing, and so is accepted.
  std::vector<std::string_view> harmless;
  std::string_view group;
  // For a shorthand: the arguments that take its place. Throws UsageError.
  std::vector<std::string> (*expand)(const FlagValue& value) = nullptr;

  // Such a flag can also be given a key at a time: --limit-mm-per-prompt.image 2.
  bool takes_json() const { return placeholder == "JSON"; }
};

const std::vector<Flag>& serve_flags();

// One flag as it was given, on a command line or anywhere else. A switch has the value "true" or "false".
struct GivenFlag {
  const Flag* flag;
  std::vector<std::string> values;
};

// Whether -h or --help is among them.
bool asks_for_help(std::span<const std::string> arguments);

// Splits the arguments that follow `tenon serve`. Throws UsageError.
std::vector<GivenFlag> split_arguments(std::span<const std::string> arguments);

// A later flag overrides an earlier one, and any flag overrides the environment. Throws UsageError.
ServeSettings resolve_flags(std::span<const GivenFlag> given);

// What `tenon serve --help` and `tenon plan --help` say about the flags.
std::string describe_flags();

}  // namespace tenon

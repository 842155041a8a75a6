#include "models/rope_config.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace tenon {

// Rounded at the steps where transformers rounds: an error in a frequency grows with the position.
std::vector<float> plain_frequencies(double base, int head_size) {
  std::vector<float> frequencies(head_size / 2);
  for (int pair = 0; pair < head_size / 2; ++pair) {
    const float exponent = static_cast<float>(2 * pair) / static_cast<float>(head_size);
    frequencies[pair] = 1 / static_cast<float>(std::pow(base, double{exponent}));
  }
  return frequencies;
}

namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr double kLongestLength = 1 << 24;  // positions must be exact in a float

// From the frequency itself at a `share` of 0, to `factor` times slower at 1.
float slowed(float frequency, double factor, double share) {
  return static_cast<float>(std::lerp(double{frequency}, frequency / factor, std::clamp(share, 0.0, 1.0)));
}

int stretched(int length, double factor) {
  return static_cast<int>(std::min(length * factor, kLongestLength));
}

void scale_as_llama3(const Config& scaling, int original_length, Rope& rope) {
  const double factor = scaling.positive("factor");
  const double few_turns = scaling.positive("low_freq_factor");
  const double many_turns = scaling.positive("high_freq_factor");
  if (many_turns < few_turns) scaling.reject("high_freq_factor", "it must be at least low_freq_factor");
  for (float& frequency : rope.frequencies) {
    const double turns = original_length * double{frequency} / kTurn;
    frequency =
        slowed(frequency, factor, turns < few_turns ? 1 : (many_turns - turns) / (many_turns - few_turns));
  }
}

void scale_as_yarn(const Config& scaling, double base, double factor, int original_length, Rope& rope) {
  const auto pairs = static_cast<double>(rope.frequencies.size());
  const auto pair_that_turns = [&](double turns) {
    return pairs * std::log(original_length / (turns * kTurn)) / std::log(base);
  };
  double first = pair_that_turns(scaling.positive("beta_fast", 32));
  double last = pair_that_turns(scaling.positive("beta_slow", 1));
  if (scaling.flag("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  const double ramp = last == first ? 1e-3 : last - first;
  for (size_t pair = 0; pair < rope.frequencies.size(); ++pair) {
    rope.frequencies[pair] =
        slowed(rope.frequencies[pair], factor, (static_cast<double>(pair) - first) / ramp);
  }

  const auto boost = [&](double weight) { return 1 + 0.1 * weight * std::log(std::max(factor, 1.0)); };
  const double magnitude = scaling.has("mscale") && scaling.has("mscale_all_dim")
                               ? boost(scaling.positive("mscale")) / boost(scaling.positive("mscale_all_dim"))
                               : boost(1);
  rope.magnitude = static_cast<float>(scaling.positive("attention_factor", magnitude));
}

void scale_as_longrope(const Config& scaling, int original_length, const RopeDialect& dialect,
                       RopeSettings& settings) {
  const double factor =
      scaling.positive("factor", static_cast<double>(settings.max_length) / original_length);
  const double magnitude = scaling.positive(
      "attention_factor", factor > 1 ? std::sqrt(1 + std::log(factor) / std::log(original_length)) : 1);
  const auto regime = [&](const std::string& name, double default_magnitude) {
    Rope rope = settings.config.rope;
    const auto pairs = static_cast<int>(rope.frequencies.size());
    const std::vector<double> factors = scaling.positives(name + "_factor", pairs);
    for (int pair = 0; pair < pairs; ++pair)
      rope.frequencies[pair] = slowed(rope.frequencies[pair], factors[pair], 1);
    rope.magnitude = static_cast<float>(scaling.positive(name + "_mscale", default_magnitude));
    return rope;
  };
  settings.config = {regime("short", dialect.default_short_magnitude.value_or(magnitude)),
                     regime("long", magnitude)};
  settings.short_rope_length = original_length;
}

// The frequencies are spaced as for the whole head, but only the first of its pairs turn.
Rope proportional_rope(const Config& scaling, double base, int head_size) {
  const double share = std::min(scaling.positive("partial_rotary_factor", 1), 1.0);
  const double factor = scaling.positive("factor", 1);
  Rope rope{plain_frequencies(base, head_size)};
  std::fill(rope.frequencies.begin() + static_cast<int>(share * head_size / 2), rope.frequencies.end(), 0.0F);
  for (float& frequency : rope.frequencies) frequency = slowed(frequency, factor, 1);
  return rope;
}

int rotated_size(const Config& config, int head_size, const RopeDialect& dialect) {
  const std::string key = "partial_rotary_factor";
  const double share = config.positive(key, dialect.default_share);
  if (share != 1 && !dialect.partial) config.reject(key, "this architecture rotates the whole head");
  const auto size = static_cast<int>(head_size * std::min(share, 1.0));
  if (share > 1 || size == 0 || size % 2 != 0) config.reject(key, "it must leave an even part of a head");
  return size;
}

RopeSections read_sections(const Config& config, int pairs, RopeSections sections) {
  const std::string key = "mrope_section";
  if (sections.empty()) return sections;
  if (config.has(key)) {
    const std::vector<int> counts = config.indices(key, 1 << 16);
    if (counts.size() != kRopeAxes) config.reject(key, "it must have counts for time, rows and columns");
    sections = {counts[0], counts[1], counts[2], sections.interleaved};
  }
  if (!sections.interleaved && sections.time + sections.row + sections.column != pairs)
    config.reject(key, fmt::format("its counts must add up to a head's {} pairs", pairs));
  return sections;
}

std::optional<Config> parameters_of(const Config& config, const std::string& layer_type) {
  std::optional<Config> all = config.object("rope_parameters");
  if (!all || layer_type.empty()) return all;
  if (all->has("rope_theta") || all->has("rope_type"))
    config.reject("rope_parameters", "this architecture has them under full_attention and sliding_attention");
  return all->object(layer_type);
}

}  // namespace

RopeSettings read_rope(const Config& config, int head_size, int max_positions, const RopeDialect& dialect) {
  // The older keys win, so that --rope-theta and --rope-scaling work on either form.
  const bool takes_older_keys = dialect.layer_type != "sliding_attention";
  const bool has_scaling = takes_older_keys && config.has("rope_scaling");
  std::optional<Config> parameters = parameters_of(config, dialect.layer_type);
  if (!parameters && !has_scaling && !dialect.default_parameters.empty())
    parameters = Config::parse(dialect.default_parameters);
  const std::optional<Config> scaling = has_scaling ? config.object("rope_scaling") : parameters;
  const auto holder_of = [&](const std::string& key) -> const Config& {
    if (config.has(key)) return config;
    return scaling && scaling->has(key) ? *scaling : parameters ? *parameters : config;
  };
  const auto read_base = [&] {
    if (takes_older_keys && config.has("rope_theta")) return config.positive("rope_theta");
    if (takes_older_keys || config.has(dialect.base_key) || !parameters)
      return holder_of(dialect.base_key).positive(dialect.base_key, dialect.default_base);
    return parameters->positive("rope_theta", dialect.default_base);
  };
  const double base = read_base();
  if (scaling && scaling->text("rope_type", "") == "proportional")
    return {{proportional_rope(*scaling, base, head_size)}, max_positions};
  const int rotated = rotated_size(holder_of("partial_rotary_factor"), head_size, dialect);

  RopeSettings settings{{{plain_frequencies(base, rotated)}}, max_positions};
  Rope& rope = settings.config.rope;
  rope.sections = read_sections(holder_of("mrope_section"), rotated / 2, dialect.sections);
  if (!scaling) return settings;

  const std::string original_key = "original_max_position_embeddings";
  const int original_length = holder_of(original_key).count(original_key, max_positions, 2);
  const std::string type_key = scaling->has("rope_type") ? "rope_type" : "type";
  const std::string type = scaling->text(type_key, "default");

  if (type == "longrope" || type == "su" || (type == "yarn" && dialect.yarn_is_longrope)) {
    scale_as_longrope(*scaling, original_length, dialect, settings);
  } else if (type == "linear") {
    const double factor = scaling->positive("factor");
    for (float& frequency : rope.frequencies) frequency = slowed(frequency, factor, 1);
    settings.max_length = std::max(max_positions, stretched(max_positions, factor));
  } else if (type == "llama3") {
    scale_as_llama3(*scaling, original_length, rope);
  } else if (type == "yarn") {
    const double factor = scaling->positive("factor", static_cast<double>(max_positions) / original_length);
    scale_as_yarn(*scaling, base, factor, original_length, rope);
    settings.max_length = std::max(max_positions, stretched(original_length, factor));
  } else if (type != "default" && (type != "mrope" || dialect.sections.empty())) {
    scaling->reject(
        type_key, "the supported kinds of rope scaling are linear, llama3, longrope, proportional and yarn");
  }
  return settings;
}

}  // namespace tenon

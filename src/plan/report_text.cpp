#include "plan/report_text.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <string_view>

namespace tenon {
namespace {

using Rank = PlanReport::Rank;
using Row = std::vector<std::string>;

constexpr size_t kWidth = 100;
constexpr size_t kGap = 2;
// With more ranks than this, neighbours that are alike share a line.
constexpr size_t kRanksListedSingly = 8;

struct Part {
  std::string_view name;
  std::string_view shade;
  uint64_t Rank::* bytes;
};

constexpr std::array<Part, 5> kParts{{{"weights", "█", &Rank::weights_bytes},
                                      {"KV cache", "▒", &Rank::kv_cache_bytes},
                                      {"activations", "▓", &Rank::activation_bytes},
                                      {"encoder", "▚", &Rank::encoder_cache_bytes},
                                      {"reserve", "░", &Rank::reserve_bytes}}};
constexpr std::string_view kFreeShade = "·";
constexpr std::string_view kBudgetMark = "│";

// With two decimals, in the largest unit that it reaches. Columns of these stay narrow whatever the model.
std::string size_of(uint64_t bytes) {
  constexpr std::array<std::string_view, 6> kUnits{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  if (bytes < 1024) return fmt::format("{} B", bytes);
  size_t unit = 0;
  uint64_t scale = 1024;
  for (; bytes / scale >= 1024; scale *= 1024) ++unit;
  const double value = static_cast<double>(bytes) / static_cast<double>(scale);
  return fmt::format("{:.2f} {}", value, kUnits.at(unit));
}

std::string time_of(double seconds) {
  return seconds < 1e-3 ? fmt::format("{:.1f} us", seconds * 1e6) : fmt::format("{:.2f} ms", seconds * 1e3);
}

std::string with_commas(int64_t number) {
  return number < 1000 ? fmt::format("{}", number)
                       : fmt::format("{},{:03}", with_commas(number / 1000), number % 1000);
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", with_commas(count), noun, count == 1 ? "" : "s");
}

// `lead`, and then `words` from column `indent` of as many lines as they take.
std::string paragraph(std::string_view lead, size_t indent, std::string_view words) {
  std::string lines;
  std::string line(lead);
  while (!words.empty()) {
    const std::string_view word = words.substr(0, words.find(' '));
    words.remove_prefix(std::min(words.size(), word.size() + 1));
    if (line.size() > indent && line.size() + 1 + word.size() > kWidth) {
      lines += line + "\n";
      line.clear();
    }
    line.append(line.size() > indent ? 1 : indent - line.size(), ' ');
    line += word;
  }
  return lines + line + "\n";
}

size_t widest(std::span<const Row> rows, size_t column) {
  size_t width = 0;
  for (const Row& row : rows) width = std::max(width, row[column].size());
  return width;
}

Row figures_of(const Rank& rank) {
  Row row;
  for (const Part& part : kParts) row.push_back(rank.*part.bytes == 0 ? "-" : size_of(rank.*part.bytes));
  const bool over = rank.total_bytes > rank.budget_bytes;
  row.push_back(over ? "-" + size_of(rank.total_bytes - rank.budget_bytes)
                     : size_of(rank.budget_bytes - rank.total_bytes));
  return row;
}

// Neighbouring ranks that share a line.
struct Group {
  size_t first;
  size_t last;
  size_t fullest;  // whose figures are shown

  std::string name() const {
    return first == last ? fmt::format("rank {}", first) : fmt::format("ranks {}-{}", first, last);
  }
};

bool has_only_encoder(const Rank& rank) { return rank.role == "encoder"; }

int64_t free_of(const Rank& rank) { return static_cast<int64_t>(rank.budget_bytes - rank.total_bytes); }

// Within a thousandth, since a panel more or less is not worth a line.
bool are_alike(const Rank& a, const Rank& b) {
  const auto is_close = [&](uint64_t Rank::* bytes) {
    return std::max(a.*bytes, b.*bytes) - std::min(a.*bytes, b.*bytes) <= a.total_bytes / 1000;
  };
  return a.role == b.role && a.replica == b.replica && a.stage == b.stage && a.process == b.process &&
         a.threads == b.threads && is_close(&Rank::budget_bytes) &&
         std::ranges::all_of(kParts, is_close, &Part::bytes);
}

std::vector<Group> group_ranks(std::span<const Rank> ranks) {
  std::vector<Group> groups;
  for (size_t i = 0; i < ranks.size(); ++i) {
    // The encoder's devices can be any, so they make no range.
    const bool single = ranks.size() <= kRanksListedSingly || has_only_encoder(ranks[i]);
    if (i == 0 || single || !are_alike(ranks[groups.back().first], ranks[i])) {
      groups.push_back({i, i, i});
    }
    Group& group = groups.back();
    group.last = i;
    if (free_of(ranks[i]) < free_of(ranks[group.fullest])) group.fullest = i;
  }
  return groups;
}

std::string place_of(const PlanReport& report, Group group) {
  const Rank& rank = report.ranks[group.first];
  const std::string& last = report.ranks[group.last].device;
  std::string place = rank.device;
  if (last != rank.device) place += "-" + last.substr(last.find(':') + 1);
  if (rank.threads > 0) place += ", " + counted(rank.threads, "thread");
  if (has_only_encoder(rank)) return place + ", encoder";
  if (report.data_parallel_size > 1) place += fmt::format(", replica {}", rank.replica);
  if (report.pipeline_parallel_size > 1) place += fmt::format(", stage {}", rank.stage);
  return place;
}

// `cells` columns stand for `scale` bytes. One more holds the budget's mark, which an overfull rank runs
// past.
std::string bar_of(const Rank& rank, uint64_t scale, size_t cells) {
  const auto cells_of = [&](uint64_t bytes) {
    const double share = static_cast<double>(bytes) / static_cast<double>(scale);
    return static_cast<size_t>(std::lround(share * static_cast<double>(cells)));
  };
  std::vector<std::string_view> bar;
  uint64_t bytes = 0;
  for (const Part& part : kParts) {
    bytes += rank.*part.bytes;
    bar.resize(cells_of(bytes), part.shade);
  }
  size_t mark = cells_of(rank.budget_bytes);
  // A near miss must look like a miss.
  if (bytes > rank.budget_bytes && mark == bar.size() && mark > 0) --mark;
  bar.resize(std::max(bar.size(), mark), kFreeShade);
  bar.insert(bar.begin() + static_cast<std::ptrdiff_t>(mark), kBudgetMark);
  bar.resize(cells + 1, " ");
  std::string text;
  for (const std::string_view cell : bar) text += cell;
  return text;
}

std::string bars(const PlanReport& report, std::span<const Group> groups) {
  std::vector<Row> rows;
  uint64_t scale = 1;
  for (const Group group : groups) {
    const Rank& rank = report.ranks[group.fullest];
    scale = std::max({scale, rank.budget_bytes, rank.total_bytes});
    rows.push_back({group.name(), place_of(report, group),
                    fmt::format("{} of {}", size_of(rank.total_bytes), size_of(rank.budget_bytes))});
  }
  const std::array<size_t, 3> widths{widest(rows, 0), widest(rows, 1), widest(rows, 2)};
  const size_t cells = kWidth - 1 - (4 * kGap) - widths[0] - widths[1] - widths[2];
  std::string text;
  for (size_t i = 0; i < rows.size(); ++i) {
    const int process = report.ranks[groups[i].first].process;
    if (!report.hosts.empty() && (i == 0 || process != report.ranks[groups[i - 1].first].process)) {
      text += paragraph("", 0, fmt::format("On {} (process {})", report.hosts[process], process));
    }
    text += fmt::format("  {:{}}  {:{}}  {}  {:>{}}\n", rows[i][0], widths[0], rows[i][1], widths[1],
                        bar_of(report.ranks[groups[i].fullest], scale, cells), rows[i][2], widths[2]);
  }
  return text;
}

// Its headings are also the legend of the bars.
std::string table(const PlanReport& report, std::span<const Group> groups) {
  constexpr size_t kColumn = 13;
  size_t label = 0;
  for (const Group group : groups) label = std::max(label, group.name().size());
  std::string text(kGap + label, ' ');
  const auto add_heading = [&](std::string_view shade, std::string_view name) {
    const size_t width = std::max(kColumn, kGap + 2 + name.size());
    text += fmt::format("{:{}}{} {}", "", width - 2 - name.size(), shade, name);
    return width;
  };
  std::vector<size_t> widths;
  widths.reserve(kParts.size() + 1);
  for (const Part& part : kParts) widths.push_back(add_heading(part.shade, part.name));
  widths.push_back(add_heading(kFreeShade, "free"));
  for (const Group group : groups) {
    text += fmt::format("\n  {:{}}", group.name(), label);
    const Row row = figures_of(report.ranks[group.fullest]);
    for (size_t i = 0; i < row.size(); ++i) text += fmt::format("{:>{}}", row[i], widths[i]);
  }
  return text + "\n";
}

std::string title(const PlanReport& report) {
  const int64_t encoders = std::ranges::count_if(report.ranks, has_only_encoder);
  std::string ranks = counted((std::ssize(report.ranks) - encoders) / report.data_parallel_size, "rank");
  if (report.pipeline_parallel_size > 1) {
    ranks += fmt::format(" ({} pipeline stages of {})", report.pipeline_parallel_size,
                         report.tensor_parallel_size);
  }
  if (report.data_parallel_size > 1)
    ranks = fmt::format("{} replicas of {}", report.data_parallel_size, ranks);
  if (encoders > 0) ranks += fmt::format(", and {} for the encoder", encoders);
  const std::string_view type =
      report.quantization == Quantization::kOff ? name_of(report.dtype) : name_of(report.quantization);
  return paragraph("", 0, fmt::format("Memory plan for {} in {} on {}", report.architecture, type, ranks));
}

std::string cache_in_words(const PlanReport& report) {
  if (report.pooling && !report.pooling->has_cache)
    return fmt::format("none, since a step takes whole texts, of up to {}",
                       counted(report.max_model_len, "token"));
  const std::string tokens =
      fmt::format("{} in {}", counted(report.kv_cache_tokens, "token"), name_of(report.kv_cache_dtype));
  if (!report.fits) {
    return fmt::format("room for {}; a full-length request has {}", tokens,
                       with_commas(report.max_model_len));
  }
  // Rounded down, since part of a request does not fit.
  const int64_t tenths = report.kv_cache_tokens * 10 / report.max_model_len;
  std::string words = fmt::format("{}, or {}.{} full-length requests of {}", tokens, with_commas(tenths / 10),
                                  tenths % 10, with_commas(report.max_model_len));
  if (report.short_cache_tokens < report.kv_cache_tokens)
    words += fmt::format("; {} of requests that are shorter than the sliding window",
                         counted(report.short_cache_tokens, "token"));
  return words;
}

// Which ranks run it. They are neighbours: the first stage's, or the last of all.
std::string encoder_in_words(const PlanReport& report, EncoderMode mode) {
  const auto encodes = [](const Rank& rank) { return rank.role != "decoder"; };
  const auto first = static_cast<size_t>(std::ranges::find_if(report.ranks, encodes) - report.ranks.begin());
  const auto count =
      static_cast<size_t>(std::ranges::count_if(report.ranks, encodes) / report.data_parallel_size);
  const std::string_view how = count == 1                   ? "on"
                               : mode == EncoderMode::kData ? "a copy on each of"
                                                            : "split over";
  return fmt::format("{} {}, {}", how, Group{first, first + count - 1, first}.name(),
                     has_only_encoder(report.ranks.back()) ? "apart from the decoder" : "with the decoder");
}

std::string media_in_words(const PlanReport::Media& media) {
  std::string words =
      fmt::format("up to {} a prompt; the encoder's cache holds {}",
                  counted(media.items_per_prompt, media.modality == "audio" ? "clip" : "image"),
                  media.max_piece_tokens == 0 ? counted(media.encoder_cache_pieces, "piece")
                                              : fmt::format("{} tokens, and an image has up to {}",
                                                            with_commas(media.encoder_cache_tokens),
                                                            with_commas(media.max_piece_tokens)));
  if (media.cross_cache_pieces > 0) {
    words += fmt::format(", and the KV cache {} for cross-attention", with_commas(media.cross_cache_pieces));
  }
  if (media.pieces_per_pass > 1) words += "; a pass takes up to " + counted(media.pieces_per_pass, "piece");
  return words;
}

std::string speculation_in_words(const PlanReport& report) {
  const PlanReport::Speculation& speculation = *report.speculation;
  const std::string draft_tokens = fmt::format("up to {} ahead, from", counted(speculation.tokens, "token"));
  if (speculation.weights_bytes == 0) return draft_tokens + " n-grams of the request's own text";
  if (speculation.method != "draft_model") {
    return fmt::format(
        "{} an {} head; the last stage's figures include its {} of weights, {} of KV cache and {} of "
        "activations",
        draft_tokens, speculation.architecture, size_of(speculation.weights_bytes),
        size_of(speculation.kv_cache_bytes), size_of(speculation.activation_bytes));
  }
  return fmt::format(
      "{} a draft {}; rank {}'s figures include its {} of weights, {} of KV cache and {} of activations",
      draft_tokens, speculation.architecture,
      std::ranges::max_element(report.ranks, {}, &Rank::draft_bytes) - report.ranks.begin(),
      size_of(speculation.weights_bytes), size_of(speculation.kv_cache_bytes),
      size_of(speculation.activation_bytes));
}

std::string adapters_in_words(const PlanReport& report, const PlanReport::Lora& lora) {
  return fmt::format("{} of rank up to {}, in up to {} of a rank's weights; the host keeps {} in {}",
                     counted(lora.max_loras, "slot"), lora.max_lora_rank,
                     size_of(std::ranges::max(report.ranks, {}, &Rank::adapter_bytes).adapter_bytes),
                     counted(lora.max_cpu_loras, "adapter"), size_of(lora.host_bytes));
}

std::string traffic_in_words(const PlanReport& report) {
  const PlanReport::Traffic& traffic = report.traffic;
  std::string bytes = fmt::format("{} a token between ranks", size_of(traffic.bytes));
  if (report.network && traffic.pcie_seconds == 0) return bytes;
  if (traffic.pcie_seconds == 0) return bytes + ", through shared memory";
  return fmt::format("{}: about {} over {}, beside {} of arithmetic", bytes, time_of(traffic.link_seconds()),
                     traffic.link(), time_of(traffic.compute_seconds));
}

std::string network_in_words(const PlanReport::Network& network) {
  if (network.generated_bytes == 0)
    return "nothing for each token; only the encoder's inputs and outputs cross";
  return fmt::format(
      "{} for a generated token, and {} for one of a prompt: about {} at 10 Gb/s, beside {} of arithmetic; "
      "{} a step",
      size_of(network.generated_bytes), size_of(network.prompt_bytes), time_of(network.seconds),
      time_of(network.compute_seconds), counted(network.exchanges, "exchange"));
}

std::string facts(const PlanReport& report) {
  constexpr size_t kIndent = 12;
  std::string text;
  if (report.data_parallel_size > 1) {
    text += paragraph(
        "  Replicas", kIndent,
        fmt::format("{}, each with the cache and the steps that follow", report.data_parallel_size));
  }
  text += paragraph("  KV cache", kIndent, cache_in_words(report));
  if (report.state) {
    text += paragraph(
        "  State", kIndent,
        fmt::format("{} of the KV cache for each request, so it has room for {}",
                    size_of(report.state->bytes), counted(report.state->sequences, "short request")));
  }
  if (const auto& pooling = report.pooling) {
    text += paragraph("  Pooling", kIndent,
                      fmt::format("{}, to {}", pooling->method,
                                  counted(pooling->width, pooling->classifies ? "score" : "dimension")));
  }
  if (report.media) {
    text += paragraph("  Encoder", kIndent, encoder_in_words(report, report.media->mode));
    text += paragraph("  Media", kIndent, media_in_words(*report.media));
  }
  text += paragraph("  Steps", kIndent, "up to " + counted(report.max_num_batched_tokens, "token"));
  if (report.speculation) text += paragraph("  Drafts", kIndent, speculation_in_words(report));
  if (report.lora) text += paragraph("  Adapters", kIndent, adapters_in_words(report, *report.lora));
  text += paragraph("  Host", kIndent, fmt::format("up to {} outside the ranks", size_of(report.host_bytes)));
  if (report.traffic.bytes > 0) text += paragraph("  Traffic", kIndent, traffic_in_words(report));
  if (report.network) text += paragraph("  Network", kIndent, network_in_words(*report.network));
  for (const std::string& note : report.notes) text += paragraph("  Note", kIndent, note);
  return text;
}

// A long list of sizes, broken so that a shell joins it again when it is pasted.
std::string continued(std::string_view line) {
  std::string lines;
  while (line.size() > kWidth) {
    const size_t length = std::min(line.rfind(',', kWidth - 2), kWidth - 2) + 1;
    lines += fmt::format("{}\\\n", line.substr(0, length));
    line.remove_prefix(length);
  }
  return fmt::format("{}{}\n", lines, line);
}

std::string advice(std::span<const PlanReport::Suggestion> suggestions) {
  constexpr size_t kLastReasonColumn = 56;
  std::vector<Row> rows;
  for (const auto& [flags, reason] : suggestions) {
    std::string line = " ";
    for (const std::string& flag : flags) line += " " + flag;
    rows.push_back({line, reason});
  }
  const size_t indent = std::min(widest(rows, 0) + kGap, kLastReasonColumn);
  std::string text;
  for (const Row& row : rows) {
    const bool beside = row[0].size() + kGap <= indent;
    text += beside ? paragraph(row[0], indent, row[1]) : continued(row[0]) + paragraph("", indent, row[1]);
  }
  return text;
}

std::string verdict(const PlanReport& report) {
  const bool advised = !report.suggestions.empty();
  if (report.fits) {
    return advised ? "It fits. It may run faster with:\n" + advice(report.suggestions) : "It fits.\n";
  }
  std::string text = paragraph("", 0, "It does not fit. " + report.problem);
  if (!advised)
    return text + "No one change was found that fits: it needs larger devices, or several changes.\n";
  text += report.suggestions.size() == 1 ? "It fits with:\n" : "It fits with any one of these lines:\n";
  return text + advice(report.suggestions);
}

}  // namespace

std::string format_plan(const PlanReport& report) {
  const std::vector<Group> groups = group_ranks(report.ranks);
  std::string text = fmt::format("{}\n{}\n{}\n{}\n{}", title(report), bars(report, groups),
                                 table(report, groups), facts(report), verdict(report));
  text.pop_back();
  return text;
}

}  // namespace tenon

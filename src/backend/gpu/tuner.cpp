#include "backend/gpu/tuner.h"

#include <chrono>
#include <functional>
#include <map>
#include <numeric>
#include <ranges>
#include <set>

#include "backend/gpu/plugin.h"
#include "backend/gpu/trials.h"
#include "base/error.h"

namespace tenon::gpu {
namespace {

// The rows of one stream, of a prompt and of a full batch come first, in case time runs out.
constexpr std::array kMostUsefulFirst{1, 2048, 256, 16, 64, 8, 128, 32, 512, 192, 1024};
static_assert(kMostUsefulFirst.size() == kRowRanges.size());

// So that a timed graph lasts long beside the timer's microsecond, and its weights outgrow the L2 cache.
constexpr int kRowsInGraph = 1024;
constexpr int kMostLaunchesInGraph = 16;

// Enough to reach a second tile of most kernels, and few enough that any is quick.
constexpr int kRowsOfFirstChecks = 64;

class Tuner {
 public:
  Tuner(Runtime& runtime, std::span<Rank* const> ranks, double seconds)
      : runtime_(runtime),
        ranks_(ranks),
        seconds_(seconds),
        trials_(trials_of(runtime, ranks)),
        parts_(runtime, sizeof(uint64_t) * Digest::kMostParts),
        report_{.gpu = ranks.front()->device()} {}

  KernelReport run(bool may_launch_early) {
    const DeviceFacts card = runtime_.facts(report_.gpu);
    if (!card.has_fp8 && std::ranges::any_of(trials_, &Trial::has_fp8_inputs)) {
      throw UsageError("the plan has FP8 inputs, and GPU {} ({}) cannot multiply them; give --no-device-fp8",
                       report_.gpu, card.name);
    }
    if (may_launch_early && !trials_.empty() && has_time()) try_early_launches(*trials_.front());
    for (const int rows : kMostUsefulFirst) {
      for (const auto& trial : trials_) compare(*trial, KernelChoices::range_of(rows));
    }
    // Finding one trial's reference may drop another's.
    for (size_t known = dropped_.size() + 1; std::exchange(known, dropped_.size()) != dropped_.size();) {
      for (const auto& trial : trials_) reference_for(*trial);
    }
    for (const auto& trial : trials_) settle(*trial);
    report_.seconds = elapsed();
    return report_;
  }

 private:
  struct Timing {
    const Variant* variant = nullptr;
    const Variant* reference = nullptr;  // whose bits it gave
    double seconds = 0;
  };
  // Of a kernel's output, or nothing if it gave up a wait.
  using Bits = std::optional<uint64_t>;

  double elapsed() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

  bool has_time() {
    report_.complete = report_.complete && elapsed() < seconds_;
    return report_.complete;
  }

  bool is_dropped(const Variant& variant) const { return dropped_.contains(variant.name); }

  // For all work, since a kernel that is wrong once cannot be trusted where it happened to be right.
  void drop(const Variant& variant, const Trial& trial, int rows, Bits bits) {
    dropped_.insert(variant.name);
    report_.dropped.push_back(fmt::format("{}: it {} on {} rows of the {}", variant.name,
                                          bits ? "gave wrong bits" : "gave up waiting", rows, trial.name()));
  }

  // The output begins as noise, so that what a kernel leaves unwritten shows too.
  void queue_check(Trial& trial, const Variant& variant, int rows, bool sparse) const {
    const Lane& lane = trial.rank().compute();
    Digest output = trial.output(rows);
    output.parts = parts_.as<uint64_t>();
    lane.launch(Noise{HalfType::kF16, output.in, output.rows, output.width});
    trial.fill_inputs(rows, sparse);
    trial.queue(variant.id, rows, std::nullopt);
    lane.launch(output);
  }

  Bits bits_after(const Trial& trial, const std::function<void()>& queue) const {
    const std::span parts(parts_.as<uint64_t>(), Digest::kMostParts);
    std::ranges::fill(parts, 0);
    queue();
    trial.rank().compute().finish();
    if (trial.rank().take_timeout()) return std::nullopt;
    return std::reduce(parts.begin(), parts.end());
  }

  Bits bits_of(Trial& trial, const Variant& variant, int rows, bool sparse = false) const {
    return bits_after(trial, [&] { queue_check(trial, variant, rows, sparse); });
  }

  Graph capture(const Trial& trial, const std::function<void()>& queue) const {
    runtime_.begin_capture(trial.rank().compute().stream());
    queue();
    return runtime_.end_capture(trial.rank().compute().stream());
  }

  static int rows_of_first_checks(const Trial& trial) {
    int rows = 0;
    for (int range = 0; range <= KernelChoices::range_of(kRowsOfFirstChecks); ++range)
      rows = std::max(rows, trial.rows_for(range));
    return rows;
  }

  bool launch_early(bool wanted) const {
    bool does = false;
    for (const Rank* rank : ranks_) does = runtime_.launch_early(rank->compute().stream(), wanted);
    return does;
  }

  // Each run follows one with other inputs, which a kernel that started too soon would still see.
  void try_early_launches(Trial& trial) {
    const Variant& plainest = trial.variants().all[0];
    const int rows = rows_of_first_checks(trial);
    if (!launch_early(true)) return;
    const auto queue = [&] {
      trial.fill_inputs(rows, true);
      queue_check(trial, plainest, rows, false);
    };
    const Bits early = bits_after(trial, queue);
    const Owned graph(runtime_, capture(trial, queue));
    const Bits replayed = bits_after(trial, [&] { trial.rank().compute().launch(*graph); });
    launch_early(false);
    const Bits expected = bits_after(trial, queue);
    report_.early_launches = launch_early(early == expected && replayed == expected);
    if (!report_.early_launches)
      report_.dropped.push_back("early launches: they gave wrong bits on the " + trial.name());
  }

  static bool needs_wgmma(const Trial& trial) {
    return trial.has_fp8_inputs() && std::ranges::any_of(trial.variants(), &Variant::wgmma);
  }

  // The variant whose bits all must give. Where wgmma has its own, it is one that agrees with the plainest on
  // sums that are exact. A middling tile is tried first, since it also serves all rows that are not tuned.
  const Variant& reference_for(Trial& trial) {
    const Variants& variants = trial.variants();
    if (!needs_wgmma(trial)) return variants.all[0];
    const Variant*& reference = fp8_references_[&trial];
    if (reference != nullptr && !is_dropped(*reference)) return *reference;

    const int rows = rows_of_first_checks(trial);
    const Bits exact = bits_of(trial, variants.all[0], rows, true);
    const auto is_middling = [](const Variant& variant) {
      return variant.wgmma && variant.most_rows >= kRowsOfFirstChecks;
    };
    const auto first = std::ranges::find_if(variants, is_middling) - variants.begin();
    for (int index = 0; index < variants.count; ++index) {
      reference = &variants.all[(first + index) % variants.count];
      if (!reference->wgmma || is_dropped(*reference)) continue;
      const Bits bits = bits_of(trial, *reference, rows, true);
      if (bits == exact) return *reference;
      drop(*reference, trial, rows, bits);
    }
    throw UsageError(
        "no kernel with FP8 inputs is right on GPU {} ({}). Give --no-device-fp8 to multiply in 16 bits, and "
        "please report this with `tenon collect-env`",
        report_.gpu, report_.dropped.back());
  }

  double seconds_of(const Trial& trial, const Variant& variant, int rows) const {
    const int launches = std::clamp(kRowsInGraph / rows, 1, std::min(kMostLaunchesInGraph, trial.copies()));
    const Owned graph(runtime_, capture(trial, [&] {
                        for (int copy = 0; copy < launches; ++copy) trial.queue(variant.id, rows, copy);
                      }));
    const auto timed = [&] {
      return runtime_.seconds_of(trial.rank().compute().stream(), *graph) / launches;
    };
    return rows > kRowsInGraph / 4 ? timed() : std::min(timed(), timed());
  }

  void compare(Trial& trial, int range) {
    const int rows = trial.rows_for(range);
    if (rows == 0 || !has_time()) return;
    const Variant& reference = reference_for(trial);
    const Bits expected = bits_of(trial, reference, rows);
    if (!expected) return drop(reference, trial, rows, expected);
    // Hopper's come last, and are the likeliest to win.
    for (const Variant& variant : std::views::reverse(trial.variants())) {
      if (rows < variant.least_rows || rows > variant.most_rows || is_dropped(variant)) continue;
      if (needs_wgmma(trial) && !variant.wgmma) continue;
      if (!has_time()) return;
      Bits bits = &variant == &reference ? expected : bits_of(trial, variant, rows);
      const double seconds = bits == expected ? seconds_of(trial, variant, rows) : 0;
      if (trial.rank().take_timeout()) bits.reset();
      if (bits == expected) {
        timings_[{&trial, range}].push_back({&variant, &reference, seconds});
      } else {
        drop(variant, trial, rows, bits);
      }
    }
  }

  // For rows that are not tuned. The rule of thumb might pick a portable kernel that was dropped.
  int fallback_for(const Trial& trial, const Variant& reference) const {
    const auto is_spoiled = [&](const Variant& variant) { return !variant.wgmma && is_dropped(variant); };
    return reference.wgmma || std::ranges::any_of(trial.variants(), is_spoiled) ? reference.id
                                                                                : kUsualVariant;
  }

  void settle(Trial& trial) {
    const Variant& reference = reference_for(trial);
    KernelChoices choices;
    choices.by_range.fill(fallback_for(trial, reference));
    for (int range = 0; range < std::ssize(kRowRanges); ++range) {
      std::vector<Timing>& timings = timings_[{&trial, range}];
      std::erase_if(timings, [&](const Timing& timing) {
        return is_dropped(*timing.variant) || timing.reference != &reference;
      });
      if (timings.empty()) continue;
      const Timing best = std::ranges::min(timings, {}, &Timing::seconds);
      choices.by_range[range] = best.variant->id;
      report_.choices.push_back({trial.name(), trial.rows_for(range), best.variant->name, best.seconds});
    }
    trial.settle(choices);
  }

  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  Runtime& runtime_;
  std::span<Rank* const> ranks_;
  double seconds_;
  std::vector<std::unique_ptr<Trial>> trials_;
  Pinned parts_;
  KernelReport report_;
  std::set<std::string> dropped_;
  std::map<const Trial*, const Variant*> fp8_references_;
  std::map<std::pair<const Trial*, int>, std::vector<Timing>> timings_;  // by range
};

}  // namespace

KernelReport tune(Runtime& runtime, std::span<Rank* const> ranks, double seconds, bool may_launch_early) {
  return Tuner(runtime, ranks, seconds).run(may_launch_early);
}

}  // namespace tenon::gpu

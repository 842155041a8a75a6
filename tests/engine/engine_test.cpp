// The whole engine on token ids, with dummy weights.

#include "engine/engine.h"

#include <gmock/gmock.h>
#include <sys/mman.h>

#include <latch>
#include <thread>

#include <chrono>
#include "base/error.h"
#include "support/engines.h"

namespace {

std::atomic<int> mappings = 0;
std::atomic<uint64_t> mapped_bytes = 0;

}  // namespace

// A rank's memory is a mapping. The linker sends every call of mmap in the project's code through here.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" void* __real_mmap(void* address, size_t bytes, int protection, int flags, int file, off_t offset);
extern "C" void* __wrap_mmap(void* address, size_t bytes, int protection, int flags, int file, off_t offset) {
  ++mappings;
  mapped_bytes += bytes;
  return __real_mmap(address, bytes, protection, flags, file, offset);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace tenon {
namespace {

using testing::Album;
using testing::Engines;
using testing::Outcome;
using testing::Traffic;

TEST_F(Engines, AFullCacheOnAnyRanksGivesTheBitsOfOneRequestAtATime) {
  const std::vector<Outcome> alone =
      Traffic(12).through(*start({.enable_prefix_caching = false, .max_num_seqs = 1}));
  for (const auto& [ranks, stages] : {std::pair{1, 1}, {7, 1}, {1, 2}, {2, 3}, {1, 7}}) {
    const auto engine = start({.num_gpu_blocks_override = 20,
                               .max_num_batched_tokens = 40,
                               .tensor_parallel_size = ranks,
                               .pipeline_parallel_size = stages,
                               .threads = 4});
    EXPECT_TRUE(Traffic(12).through(*engine) == alone) << ranks << " ranks in " << stages << " stages";
    EXPECT_GT(engine->stats().preemptions, 0);
    EXPECT_EQ(engine->stats().blocks_used, 0);
  }
}

TEST_F(Engines, ReplicasThatSleepAndWakeUnderTrafficGiveTheBitsOfOne) {
  const std::vector<Outcome> alone =
      Traffic(12).through(*start({.enable_prefix_caching = false, .max_num_seqs = 1}));
  const auto engine = start(
      {.num_gpu_blocks_override = 40, .data_parallel_size = 3, .threads = 3, .enable_sleep_mode = true});
  {
    const std::jthread trainer([&](const std::stop_token& stop) {
      for (int round = 0; round < 4 && !stop.stop_requested(); ++round) {
        engine->sleep(OpenWork::kWait, round % 2 == 0);
        engine->reset_prefix_cache();
        engine->wake_up();
      }
    });
    for (int call = 0; call < 3; ++call) EXPECT_TRUE(Traffic(12).through(*engine) == alone);
  }
  for (const EngineStats& replica : engine->replica_stats()) EXPECT_GT(replica.steps, 0);
  EXPECT_EQ(engine->stats().blocks_used + engine->stats().waiting, 0);
}

class MediaEngines : public Engines, public ::testing::WithParamInterface<MediaFamily> {
 protected:
  void SetUp() override {
    Engines::SetUp();
    testing::Dice dice(0);
    configure(testing::media_config(GetParam(), dice, true));
  }

  std::vector<Outcome> run(Engine& engine, Album& album) const {
    Traffic traffic(12);
    album.illustrate(traffic.requests, *engine.limits().media);
    return traffic.through(engine);
  }
};

TEST_P(MediaEngines, FullCachesOnAnyRanksGiveTheBitsOfOneRequestAtATime) {
  Album album;
  const std::vector<Outcome> alone =
      run(*start({.enable_prefix_caching = false, .max_num_seqs = 1, .mm_encoder_cache_pieces = 8}), album);
  EXPECT_EQ(album.decoded, album.contents.size());
  for (const auto& [ranks, stages, encoders] :
       {std::tuple{1, 1, 0}, {3, 1, 0}, {2, 3, 0}, {1, 2, 2}, {2, 1, 1}}) {
    const auto engine = start({.num_gpu_blocks_override = 26,
                               .max_num_batched_tokens = 13,
                               .tensor_parallel_size = ranks,
                               .pipeline_parallel_size = stages,
                               .threads = 4,
                               .limit_mm_per_prompt = {{"image", 2}},
                               .mm_encoder_tp_mode = stages > 1 ? EncoderMode::kData : EncoderMode::kWeights,
                               .mm_encoder_devices = std::vector<DeviceId>(encoders),
                               .mm_encoder_cache_pieces = stages,
                               .media_pool_bytes = 199});
    Album tight;
    const int mapped_at_start = mappings;
    EXPECT_TRUE(run(*engine, tight) == alone) << ranks << " ranks in " << stages << " stages";
    EXPECT_FALSE(tight.overlapped);
    EXPECT_EQ(engine->stats().blocks_used, 0);
    EXPECT_EQ(mappings, mapped_at_start);
  }
}

TEST_P(MediaEngines, CorruptMediaEndsOnlyTheRequestsThatHaveIt) {
  const auto engine = start({});
  Album album;
  const std::vector<Outcome> sound = run(*engine, album);
  Traffic traffic(12);
  album.illustrate(traffic.requests, *engine->limits().media);
  std::vector<bool> corrupt;
  for (Request& request : traffic.requests) {
    corrupt.push_back(corrupt.size() % 2 == 0 && !request.media.empty());
    if (!corrupt.back()) continue;
    const auto broken = std::make_shared<MediaItem>(*request.media.back().item);
    broken->digest.front() ^= 1;
    broken->decode = []() -> PieceReader { throw MediaError("it is damaged"); };
    request.media.back().item = broken;
  }
  ASSERT_GT(std::ranges::count(corrupt, true), 1);
  const std::vector<Outcome>& outcomes = traffic.through(*engine);
  for (size_t i = 0; i < outcomes.size(); ++i) {
    EXPECT_TRUE(outcomes[i] == (corrupt[i] ? Outcome{.finish = FinishReason::kBadMedia} : sound[i])) << i;
  }
}

INSTANTIATE_TEST_SUITE_P(Families, MediaEngines, ::testing::ValuesIn(testing::kFamilies));

TEST_F(Engines, RanksMapTheirPlanAtStartUpAndNothingAfter) {
  constexpr uint64_t kAlignmentSlack = 2 << 20;  // address space that is never touched
  const auto mapped_by = [&](const EngineOptions& options) {
    mappings = 0;
    mapped_bytes = 0;
    const auto engine = start(options);
    const int at_start = mappings;
    Traffic(12).through(*engine);
    EXPECT_EQ(mappings, at_start);
    uint64_t planned = 0;
    for (const PlanReport::Rank& rank : engine->plan().ranks) planned += rank.total_bytes + kAlignmentSlack;
    return std::pair(at_start - std::ssize(engine->plan().ranks), mapped_bytes - planned);
  };
  // All that is not in the plan is the kernels' self-check, which is the same for any plan, and is given
  // back.
  const auto self_check = mapped_by({.num_gpu_blocks_override = 20});
  EXPECT_EQ(self_check.first, 2);
  EXPECT_EQ(mapped_by({.tensor_parallel_size = 3, .pipeline_parallel_size = 2}), self_check);
}

TEST_F(Engines, CancellingInMidPipelineHarmsNoOtherRequest) {
  const std::vector<Outcome> whole = Traffic(12).through(*start({}));
  const auto engine = start({.max_num_batched_tokens = 16, .pipeline_parallel_size = 3});
  Traffic traffic(12);
  // Ids count from 1. Each token of the first request cancels one of the even ones.
  traffic.requests[0].sink = [&, sink = traffic.requests[0].sink,
                              next = RequestId{2}](RequestUpdate&& update) mutable {
    engine->cancel(std::exchange(next, next + 2));
    return sink(std::move(update));
  };
  const std::vector<Outcome>& outcomes = traffic.through(*engine);
  for (size_t i = 0; i < outcomes.size(); i += 2) {
    EXPECT_TRUE(outcomes[i] == whole[i]);
    EXPECT_EQ(outcomes[i + 1].finish, FinishReason::kAbort);
  }
}

TEST_F(Engines, ShuttingDownEndsEveryRequest) {
  Traffic traffic(12);
  auto engine = start({.max_num_batched_tokens = 4, .tensor_parallel_size = 2, .pipeline_parallel_size = 3});
  engine->submit(std::move(traffic.requests));
  while (engine->stats().steps == 0) std::this_thread::yield();
  engine.reset();
  for (const Outcome& outcome : traffic.outcomes) EXPECT_TRUE(outcome.finish);
}

TEST_F(Engines, OneBadRequestRefusesItsWholeSubmission) {
  const auto engine = start({});
  Traffic traffic(2);
  traffic.requests[1].prompt = {90};
  EXPECT_THROW(engine->submit(std::move(traffic.requests)), RequestError);
  EXPECT_EQ(engine->stats().waiting + engine->stats().running, 0);
}

TEST_F(Engines, AStallEndsEveryRequestAndLiftsWhenTheEngineMoves) {
  const std::vector<Outcome> whole = Traffic(3).through(*start({}));
  const auto engine = start({.stall_timeout_seconds = 2});
  std::latch released(1);
  Traffic stuck(3);
  stuck.requests[1].label = "the-second";
  stuck.requests[1].constraint = [&](auto /*output*/, auto /*logits*/) { released.wait(); };
  ::testing::internal::CaptureStderr();
  for (const Outcome& outcome : stuck.through(*engine)) EXPECT_EQ(outcome.finish, FinishReason::kError);
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              ::testing::ContainsRegex("rank 0 is in no op.*the-second"));
  EXPECT_TRUE(engine->stalled() && !engine->healthy());
  EXPECT_EQ(Traffic(1).through(*engine)[0].finish, FinishReason::kError);

  released.count_down();
  while (!engine->healthy()) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  EXPECT_TRUE(Traffic(3).through(*engine) == whole);
}

TEST_F(Engines, AVideoIsOpenedOnceAndClosedWhenItsRequestEnds) {
  testing::Dice dice(0);
  configure(testing::media_config(MediaFamily::kQwen3Vl, dice, true));
  const auto engine =
      start({.max_num_batched_tokens = 8, .mm_encoder_cache_pieces = 1, .mm_max_pixels = 128});
  constexpr int kPieces = 12;
  constexpr Piece kPair{.length = 8, .variant = 4, .frames = 2};
  for (const bool is_cancelled : {false, true}) {
    Album album;
    auto video = album.item(*engine->limits().media, is_cancelled ? 1 : 0);
    video->pieces.assign(kPieces, kPair);
    std::latch is_half_read(1);
    std::latch may_go_on(is_cancelled ? 1 : 0);
    video->decode = [&, decode = video->decode]() -> PieceReader {
      return [&, read = decode()](int piece, std::span<float> values) {
        if (piece == kPieces / 2) {
          is_half_read.count_down();
          may_go_on.wait();
        }
        read(piece, values);
      };
    };
    Traffic traffic(1);
    Request& request = traffic.requests.front();
    request.prompt.assign(kPieces * kPair.length, 8);
    request.media = {{std::move(video)}};
    for (int i = 0; i < kPieces; ++i) request.media.front().positions.push_back(i * kPair.length);
    const RequestId id = engine->submit(std::move(traffic.requests)).front();

    is_half_read.wait();
    if (is_cancelled) {
      engine->cancel(id);
      may_go_on.count_down();
    }
    traffic.finished.wait();
    for (int wait = 0; album.open > 0 && wait < 6000; ++wait)
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    EXPECT_EQ(album.decoded, 1);
    EXPECT_EQ(album.open, 0);
  }
}

TEST_F(Engines, LoadingIsReportedAndCanBeInterrupted) {
  std::atomic<int> completions = 0;
  start({.tensor_parallel_size = 3}, {.on_loading = [&](uint64_t done, uint64_t total) {
          EXPECT_LE(done, total);
          completions += done == total ? 1 : 0;
        }});
  EXPECT_EQ(completions, 1);
  const auto interrupt = [](uint64_t done, uint64_t total) {
    if (done > total / 2) throw UsageError("interrupted");
  };
  EXPECT_THROW(start({.tensor_parallel_size = 2, .pipeline_parallel_size = 2}, {.on_loading = interrupt}),
               UsageError);
}

TEST_F(Engines, AFailureEndsEveryRequestAndIsReported) {
  const auto engine = start({.pipeline_parallel_size = 2});
  Traffic traffic(3);
  traffic.requests[0].sink = [sink = traffic.requests[0].sink](RequestUpdate&& update) {
    if (!update.finish) throw std::bad_alloc();
    return sink(std::move(update));
  };
  EXPECT_EQ(traffic.through(*engine)[0].finish, FinishReason::kError);
  EXPECT_FALSE(engine->healthy());
  EXPECT_EQ(Traffic(1).through(*engine)[0].finish, FinishReason::kError);
}

}  // namespace
}  // namespace tenon

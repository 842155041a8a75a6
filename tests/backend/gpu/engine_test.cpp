// The whole engine on GPUs, where tokens are sampled on the device and a step is queued before the last is
// back.

#include <spawn.h>
#include <sys/wait.h>

#include <map>

#include "base/bytes.h"
#include "checkpoint/dummy_weights.h"
#include "graph/step.h"
#include "machine.h"
#include "ranks/open_ranks.h"
#include "support/engines.h"

namespace tenon::gpu::test {
namespace {

using testing::Outcome;
using testing::Traffic;

constexpr int kRequests = 6;

class GpuEngines : public testing::Engines {
 protected:
  void SetUp() override {
    Engines::SetUp();
    configure(R"({"model_type": "llama", "hidden_size": 24, "vocab_size": 90, "intermediate_size": 30,
        "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2})");
  }

  std::unique_ptr<Engine> start_on_gpus(EngineOptions options, int cards = 4) const {
    options.dtype = half_types().front();
    options.max_logprobs = -1;
    options.max_num_seqs = std::min(options.max_num_seqs, kRequests);
    options.num_gpu_blocks_override = options.num_gpu_blocks_override.value_or(40);
    return start(on_gpus(options, cards));
  }

  // With one request at a time and two stages, nothing is batched, shared or queued ahead.
  std::unique_ptr<Engine> start_plainly() const {
    return start_on_gpus({.enforce_eager = true,
                          .enable_prefix_caching = false,
                          .max_num_seqs = 1,
                          .pipeline_parallel_size = 2});
  }
};

// Short enough to emulate. Some requests' tokens are sampled on the device, and some on the host.
struct MixedTraffic : Traffic {
  MixedTraffic() : Traffic(kRequests) {
    for (size_t i = 0; i < requests.size(); ++i) {
      SamplingParams& params = requests[i].params;
      requests[i].prompt.resize(std::min<size_t>(requests[i].prompt.size(), 28 + i));
      if (effort() == 1) params.max_tokens = 20 + params.max_tokens % 5;
    }
    requests[0].params.top_p = 0.9F;
    requests[0].params.repetition_penalty = 1.5F;
    requests[1].params.frequency_penalty = 1;
    requests[2].params.temperature = 0;
    requests[2].params.logprobs.reset();
    requests[3].params.min_tokens = 5;
    requests[3].params.stop_token_ids = {1};
    // It ends early, since no step is queued behind one that needs the host.
    requests[4].params.logprobs = kMostListed + 1;
    requests[4].params.max_tokens = 8;
    requests[5].params.top_k = 7;
  }
};

TEST_F(GpuEngines, AFullCacheOnAnyRanksGivesTheBitsOfOneRequestAtATime) {
  const std::vector<Outcome> alone = MixedTraffic().through(*start_plainly());
  for (const auto& [ranks, stages, cards] : {std::tuple{1, 1, 1}, {3, 1, 2}, {2, 2, 4}}) {
    const auto engine = start_on_gpus({.num_gpu_blocks_override = 13,
                                       .max_num_batched_tokens = 40,
                                       .tensor_parallel_size = ranks,
                                       .pipeline_parallel_size = stages},
                                      cards);
    EXPECT_TRUE(MixedTraffic().through(*engine) == alone) << ranks << " ranks in " << stages << " stages";
    EXPECT_GT(engine->stats().preemptions, 0);
    EXPECT_EQ(engine->stats().blocks_used, 0);
  }
}

TEST_F(GpuEngines, APrefixFromTheCacheGivesTheSameBits) {
  const auto engine = start_on_gpus({});
  const std::vector<Outcome> first = MixedTraffic().through(*engine);
  const uint64_t computed = engine->stats().computed_tokens;
  EXPECT_TRUE(MixedTraffic().through(*engine) == first);
  EXPECT_LT(engine->stats().computed_tokens, 2 * computed);
}

// By the time that the host sees a token, the step after it is queued, and has to be thrown away.
TEST_F(GpuEngines, StoppingEndsARequestAtOnceAndHarmsNoOther) {
  const auto engine = start_on_gpus({});
  const std::vector<Outcome> whole = MixedTraffic().through(*engine);
  MixedTraffic traffic;
  std::vector<Outcome> expected = whole;
  for (const int i : {0, 1, 2}) {
    std::vector<TokenId>& tokens = expected[i].tokens;
    const TokenId stop = tokens[3 * i];
    traffic.requests[i].params.stop_token_ids = {stop};
    const size_t dropped = tokens.end() - std::ranges::find(tokens, stop) - 1;
    tokens.resize(tokens.size() - dropped);
    if (traffic.requests[i].params.logprobs)
      expected[i].logprobs.resize(expected[i].logprobs.size() - dropped);
    expected[i].finish = FinishReason::kStop;
  }
  EXPECT_TRUE(traffic.through(*engine) == expected);
  EXPECT_TRUE(MixedTraffic().through(*engine) == whole)
      << "from the blocks that they left in the prefix cache";
  EXPECT_EQ(engine->stats().blocks_used, 0);
}

TEST_F(GpuEngines, CancellingHarmsNoOtherRequest) {
  const std::vector<Outcome> whole = MixedTraffic().through(*start_on_gpus({}));
  const auto engine = start_on_gpus({.max_num_batched_tokens = 32});
  MixedTraffic traffic;
  // Ids count from 1. Every third token of the first request cancels one of the even ones.
  traffic.requests[0].sink = [&, sink = traffic.requests[0].sink,
                              tokens = 0](RequestUpdate&& update) mutable {
    if (++tokens % 3 == 0) engine->cancel(tokens / 3 * 2);
    return sink(std::move(update));
  };
  const std::vector<Outcome>& outcomes = traffic.through(*engine);
  for (size_t i = 0; i < outcomes.size(); i += 2) {
    EXPECT_TRUE(outcomes[i] == whole[i]) << i;
    EXPECT_EQ(outcomes[i + 1].finish, FinishReason::kAbort);
    const std::vector<TokenId>& before = outcomes[i + 1].tokens;
    EXPECT_TRUE(std::ranges::mismatch(before, whole[i + 1].tokens).in1 == before.end()) << i + 1;
  }
}

TEST_F(GpuEngines, TheDeviceDrawsWhatTheHostWould) {
  const auto engine = start_on_gpus({});
  const std::vector<Outcome> mixed = MixedTraffic().through(*engine);
  MixedTraffic traffic;
  for (Request& request : traffic.requests) request.constraint = [](auto /*output*/, auto /*logits*/) {};
  const std::vector<Outcome>& on_host = traffic.through(*engine);
  for (size_t i = 0; i < mixed.size(); ++i) EXPECT_EQ(on_host[i].tokens, mixed[i].tokens) << i;
}

TEST_F(GpuEngines, ShuttingDownEndsEveryRequest) {
  MixedTraffic traffic;
  auto engine = start_on_gpus({.max_num_batched_tokens = 8, .tensor_parallel_size = 2});
  engine->submit(std::move(traffic.requests));
  while (engine->stats().steps == 0) std::this_thread::yield();
  engine.reset();
  for (const Outcome& outcome : traffic.outcomes) EXPECT_TRUE(outcome.finish);
  check(runtime());
}

// The emulation reads its settings once. So unless `variable` is set already, this runs the current test in a
// new process that has it, and returns false.
bool has_own_process(const char* variable, const std::string& value) {
  if (std::getenv(variable) != nullptr) return true;
  const ::testing::TestInfo& test = *::testing::UnitTest::GetInstance()->current_test_info();
  std::string program = std::filesystem::read_symlink("/proc/self/exe");
  std::string filter = fmt::format("--gtest_filter={}.{}", test.test_suite_name(), test.name());
  std::string setting = fmt::format("{}={}", variable, value);
  const std::array<char*, 3> arguments{program.data(), filter.data()};
  std::vector<char*> environment{setting.data()};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    // Sharding would leave the new process without its one test.
    if (!std::string_view(*entry).starts_with("GTEST_")) environment.push_back(*entry);
  }
  environment.push_back(nullptr);
  pid_t child = 0;
  int status = -1;
  if (::posix_spawn(&child, program.c_str(), nullptr, nullptr, arguments.data(), environment.data()) == 0) {
    ::waitpid(child, &status, 0);
  }
  EXPECT_EQ(status, 0);
  return false;
}

using Allocations = std::multimap<int, uint64_t>;  // by device, with kNone for pinned memory

// What the log has gained since it was last read.
struct Activity {
  explicit Activity(std::istream& log) {
    log.clear();
    for (std::string event, rest; log >> event; std::getline(log, rest)) {
      const bool allocates = event.starts_with("allocate");
      if (!allocates && !event.starts_with("release")) {
        ++events[event];
        continue;
      }
      int device = kNone;
      uint64_t bytes = 0;
      if (!event.ends_with("pinned")) log >> device;
      log >> bytes;
      if (allocates) {
        ++events["allocate"];
        held.emplace(device, bytes);
      } else if (const auto found = std::ranges::find(held, Allocations::value_type(device, bytes));
                 found != held.end()) {
        held.erase(found);
      }
    }
  }

  Allocations held;  // the start-up check gives its own back
  std::map<std::string, int> events;
};

TEST_F(GpuEngines, EachDeviceAllocatesItsPlanOnceAndNothingAfter) {
  if (!is_emulated()) GTEST_SKIP() << "only the emulation keeps a log of allocations";
  if (!has_own_process("TENON_EMULATED_LOG", folder() / "log")) return;
  std::ifstream log;
  for (const auto& [ranks, stages, cards] : {std::tuple{1, 1, 1}, {2, 2, 3}}) {
    const auto engine =
        start_on_gpus({.tensor_parallel_size = ranks, .pipeline_parallel_size = stages}, cards);
    std::map<int, uint64_t> planned;
    for (const PlanReport::Rank& rank : engine->plan().ranks) {
      planned[std::stoi(rank.device.substr(rank.device.find(':') + 1))] +=
          rank.total_bytes - rank.reserve_bytes;
    }
    if (!log.is_open()) log.open(std::getenv("TENON_EMULATED_LOG"));
    Allocations at_start = Activity(log).held;
    at_start.erase(kNone);
    EXPECT_EQ(at_start, Allocations(planned.begin(), planned.end()));
    MixedTraffic().through(*engine);
    Activity serving(log);
    EXPECT_EQ(serving.events["allocate"] + serving.events["capture"], 0);
    EXPECT_GT(serving.events["graph_launch"], 0);
  }
}

TEST_F(GpuEngines, EverySmallStepReplaysAGraph) {
  if (!is_emulated()) GTEST_SKIP() << "only the emulation keeps a log of launches";
  if (!has_own_process("TENON_EMULATED_LOG", folder() / "log")) return;
  const auto engine = start_on_gpus({.max_num_batched_tokens = 24});
  std::ifstream log(std::getenv("TENON_EMULATED_LOG"));
  const Activity start_up(log);
  MixedTraffic().through(*engine);
  EXPECT_GE(Activity(log).events["graph_launch"], engine->stats().steps);

  // Of a prompt's chunks, only the last has a logit row, and so a head.
  const auto launches_for = [&](int length, TokenId token) {
    Traffic traffic(1);
    traffic.requests[0].prompt.assign(length, token);
    traffic.requests[0].params = {.max_tokens = 1};
    traffic.through(*engine);
    Activity activity(log);
    return std::pair(activity.events["graph_launch"], activity.events["launch"]);
  };
  const auto [graphs, head] = launches_for(2, 5);
  EXPECT_EQ(graphs, 1);
  EXPECT_GT(head, 0);
  EXPECT_EQ(launches_for(2 * 24 + 2, 6), std::pair(3, head));
}

TEST_F(GpuEngines, PiecesShareLaunchesAndReachTheHostOnlyWithoutPeerAccess) {
  if (!is_emulated()) GTEST_SKIP() << "only the emulation keeps a log of launches";
  if (!has_own_process("TENON_EMULATED_LOG", folder() / "log")) return;
  testing::Dice dice(0);
  const Model model = read_model(Config::parse(testing::media_config(MediaFamily::kLlava, dice, true)));
  const Step step = model.encoder->arrange({}, std::vector<float>(model.encoder->spec.values_of({})));
  const std::vector<EncoderPass> passes{{{0}, step}, {{1}, step}, {{2}, step}};
  const EngineOptions options = on_gpus({.dtype = half_types().front(),
                                         .enforce_eager = true,
                                         .num_gpu_blocks_override = 32,
                                         .mm_encoder_devices = {{Device::kCuda, 1}},
                                         .mm_encoder_cache_pieces = 3});
  const Plan plan = make_plan(model, options, {.memory_bytes = 4 * kGiB});
  const auto events_for = [&](int pieces, const char* peer_access) {
    const Variable setting("TENON_EMULATED_PEER_ACCESS", peer_access);
    const auto ranks = open_ranks(plan, options, DummyWeights(0), *cpu::supported_kernels().front());
    std::ifstream log(std::getenv("TENON_EMULATED_LOG"));
    const Activity start_up(log);
    ranks->encode(std::span(passes).first(pieces));
    return Activity(log).events;
  };
  auto three = events_for(3, "1");
  EXPECT_EQ(three["launch"], events_for(1, "1")["launch"] + 2) << "one more for each slot";
  EXPECT_EQ(three["transfer"], 1) << "the tables";
  EXPECT_EQ(events_for(3, "0")["transfer"], 1 + 3);
}

TEST_F(GpuEngines, AFaultEndsEveryRequestWithAnError) {
  if (!is_emulated()) GTEST_SKIP() << "only the emulation can be told to fault";
  // Some steps in.
  if (!has_own_process("TENON_EMULATED_FAULT_AFTER", "1500")) return;
  const auto engine = start_on_gpus({.tensor_parallel_size = 2});
  Traffic traffic(3);
  for (Request& request : traffic.requests) request.params.max_tokens = testing::kMaxLength;
  for (const Outcome& outcome : traffic.through(*engine)) EXPECT_EQ(outcome.finish, FinishReason::kError);
  EXPECT_FALSE(traffic.outcomes[0].tokens.empty());
  EXPECT_FALSE(engine->healthy());
  EXPECT_EQ(Traffic(1).through(*engine)[0].finish, FinishReason::kError);
}

class GpuMediaEngines : public GpuEngines, public ::testing::WithParamInterface<MediaFamily> {};

TEST_P(GpuMediaEngines, FullCachesOnAnyRanksGiveTheBitsOfOneRequestAtATime) {
  testing::Dice dice(0);
  configure(testing::media_config(GetParam(), dice, true));
  const auto run = [](const std::unique_ptr<Engine>& engine) {
    Traffic traffic(3);
    for (Request& request : traffic.requests) request.params.max_tokens = 4 * effort();
    testing::Album album;
    album.illustrate(traffic.requests, *engine->limits().media);
    return traffic.through(*engine);
  };
  const std::vector<Outcome> alone = run(start_plainly());
  for (const Outcome& outcome : alone) ASSERT_EQ(outcome.finish, FinishReason::kLength);
  EngineOptions options{
      .max_num_batched_tokens = 24, .limit_mm_per_prompt = {{"image", 2}}, .mm_encoder_cache_pieces = 1};
  EXPECT_TRUE(run(start_on_gpus(options)) == alone);
  options.mm_encoder_devices = {{Device::kCuda, 1 % runtime().device_count()}};
  options.tensor_parallel_size = 2;
  EXPECT_TRUE(run(start_on_gpus(options, 1)) == alone);
  options.max_num_batched_tokens = 300;
  options.mm_encoder_cache_pieces = 3;
  options.tensor_parallel_size = 1;
  EXPECT_TRUE(run(start_on_gpus(options)) == alone) << "with several pieces in a pass";
}

INSTANTIATE_TEST_SUITE_P(Families, GpuMediaEngines, ::testing::ValuesIn(testing::kFamilies));

}  // namespace
}  // namespace tenon::gpu::test

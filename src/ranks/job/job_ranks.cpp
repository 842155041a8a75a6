#include "ranks/job/job_ranks.h"

#include <algorithm>

#include <ranges>
#include "backend/host/sizing.h"
#include "checkpoint/adapter_weights.h"
#include "ranks/job/orders.h"

namespace tenon {

using enum Line::Topic;

namespace {

size_t logits_stride_of(const Plan::Rank& rank) { return rank.layout.tensors[rank.program.logits].stride; }

int sampler_threads_of(const Plan& plan) {
  return std::min(plan.sampling_rank().layout.sampler_threads, plan.ranks.front().threads);
}

}  // namespace

JobRanks::JobRanks(Links& links, std::shared_ptr<const Shares> shares, int replica)
    : links_(links),
      shares_(std::move(shares)),
      map_(shares_->map(replica)),
      on_gpus_(map_.plan().sampling_rank().device.kind != Device::kCpu),
      vocabulary_(map_.plan().vocabulary()),
      logits_stride_(logits_stride_of(map_.plan().sampling_rank())),
      logits_(sizeof(float) * logits_stride_ * map_.plan().bounds.logit_rows),
      sampler_room_(map_.plan(), sampler_threads_of(map_.plan())) {
  for (int stage = map_.plan().stages() - 1; stage >= 0; --stage) {
    for (int process = 0; process < map_.processes(); ++process) {
      if (!map_.held(process, stage).empty()) parts_.push_back(map_.line(process, kResults, stage));
    }
  }
}

JobRanks::~JobRanks() {
  while (!flights_.empty()) finish([](RowsView /*logits*/, Range /*rows*/) {});
}

void JobRanks::send(Flight& flight, const Step& step) {
  flight.order = serialize(step);
  for (const Line part : parts_) {
    flight.sends.push_back(links_.send({part.peer, kSteps, part.channel}, flight.order));
  }
}

// Only this process learns what is sampled, so a step that continues from it waits here.
void JobRanks::start(const Step& step) {
  Flight& flight = flights_.emplace_back(Flight{&step});
  if (std::ranges::none_of(step.rows, is_sampled, &StepRow::token)) send(flight, step);
}

void JobRanks::take_results(Line part, const UseLogits& use) {
  while (true) {
    auto [rows, sampled] = wire::unpack<StepResult>(links_.take(part, Waiting::kForResult));
    if (!sampled.empty()) sampled_ = std::move(sampled);
    if (rows.empty()) return;
    links_.take(part, {logits_.data(), sizeof(float) * logits_stride_ * rows.size()}, Waiting::kForPeer);
    use({reinterpret_cast<float*>(logits_.data()), logits_stride_, rows.size(), vocabulary_}, rows);
  }
}

// Every part answers, so that the step's blocks and slots are free everywhere once it is finished.
std::span<const Sampled> JobRanks::finish(const UseLogits& use) {
  sampled_.clear();
  for (size_t index = 0; index < parts_.size(); ++index) {
    take_results(parts_[index], use);
    links_.complete(flights_.front().sends[index], parts_[index].peer, Waiting::kForResult);
  }
  flights_.pop_front();
  if (!flights_.empty() && flights_.front().sends.empty()) {
    Step step = *flights_.front().step;
    for (StepRow& row : step.rows) {
      if (is_sampled(row.token)) row.token = sampled_[row.token - sampled_token(0)].token;
    }
    send(flights_.front(), step);
  }
  return sampled_;
}

void JobRanks::encode(std::span<const EncoderPass> passes) {
  struct Errand {
    int process = 0;
    wire::Bytes order;
    Links::Request send;
  };
  std::deque<Errand> errands;
  for (int process = 0; process < map_.processes(); ++process) {
    PieceOrder order;
    bool concerned = map_.reads_features(process);
    for (int pass = 0; pass < std::ssize(passes); ++pass) {
      const bool computes = map_.computes(process, pass);
      concerned |= computes;
      order.blocks.push_back(passes[pass].blocks);
      order.passes.push_back(computes ? serialize(passes[pass].step) : wire::Bytes());
    }
    if (!concerned) continue;
    Errand& errand = errands.emplace_back(Errand{process, wire::pack(order)});
    errand.send = links_.send(map_.line(process, kPieces), errand.order);
  }
  for (Errand& errand : errands) links_.complete(errand.send, errand.process, Waiting::kForResult);
  for (const Errand& errand : errands) links_.take(map_.line(errand.process, kEncoded), Waiting::kForResult);
}

void JobRanks::store_adapter(int slot, const AdapterWeights& weights) {
  auto holders = std::views::iota(0, map_.processes()) |
                 std::views::filter([&](int process) { return !map_.share(process).empty(); });
  const auto tell_all = [&](const wire::Bytes& bytes) {
    for (const int process : holders) links_.give(map_.line(process, kAdapters), bytes, Waiting::kForResult);
  };
  tell_all(wire::pack(AdapterOrder{slot, static_cast<int>(weights.layers.size())}));
  for (const auto& [name, factors] : weights.layers) {
    wire::Bytes layer = wire::pack(name);
    wire::write(layer, factors);
    tell_all(layer);
  }
  for (const int process : holders) links_.take(map_.line(process, kAdapted), Waiting::kForResult);
}

}  // namespace tenon

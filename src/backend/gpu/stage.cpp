#include "backend/gpu/stage.h"

#include <algorithm>

#include "backend/gpu/plugin.h"
#include "backend/gpu/sizing.h"
#include "base/error.h"
#include "graph/description.h"

namespace tenon::gpu {
namespace {

// The product just before a Gather, if it makes what is gathered.
int producer_for(const Program& program, int index) {
  if (index == 0 || index >= std::ssize(program.ops)) return kNone;
  const auto* gather = std::get_if<op::Gather>(&program.ops[index]);
  const auto* linear = std::get_if<op::Linear>(&program.ops[index - 1]);
  return gather != nullptr && linear != nullptr && linear->out == gather->in ? index - 1 : kNone;
}

// Queues what the rank can do by itself, and returns where it stopped.
int queue_until_exchange(const Rank& rank, Range ops) {
  const Program& program = rank.program();
  for (int index = ops.begin; index < ops.end; ++index) {
    if (producer_for(program, index + 1) == kNone) rank.queue(index);
    if (describe(program, program.ops[index]).is_collective()) return index;
  }
  return ops.end;
}

}  // namespace

Stage::Stage(Runtime& runtime, std::span<const Member> members, bool peer_access, int replicas,
             const Bridge* bridge)
    : runtime_(runtime),
      peer_access_(peer_access),
      bridge_(bridge),
      pass_writer_(members.front().layout->bounds, runtime.facts(members.front().device).multiprocessors) {
  for (const auto& [device, memory, program, layout] : members) {
    const Rank& rank = ranks_.emplace_back(runtime, device, memory, *program, *layout);
    pass_writer_.serve(*program, ops_of(rank, Part::kEncoder));
    if (program->body_begin == 0 || std::ssize(replicas_) == replicas) continue;
    replicas_.push_back({Pinned(runtime, pass_table_bytes(*program, layout->bounds)),
                         Pinned(runtime, layout->bounds.output_bytes())});
  }
  exchange_.emplace(runtime, ranks_, peer_access);
}

Stage::~Stage() {
  for (const Rank& rank : ranks_) runtime_.synchronize(rank.compute().stream());
}

void Stage::check_waits() const {
  for (const Rank& rank : ranks_) {
    if (!rank.has_timed_out()) continue;
    throw std::runtime_error(fmt::format(
        "a kernel on GPU {} gave up waiting for its data; --kernel-tuning-seconds 0, with --no-device-fp8, "
        "runs only kernels that do not wait",
        rank.device()));
  }
}

Range Stage::ops_of(const Rank& rank, Part part) {
  if (part == Part::kEncoder) return {0, rank.program().body_begin};
  return part == Part::kBody ? rank.pass().body : rank.pass().head;
}

// A step that drafts concerns only the last stage.
bool Stage::takes_part(const Tables& tables) const {
  return !ranks_.front().program().pass(tables.bucket.drafts).body.empty();
}

void Stage::enter(const Tables& tables, Range chunk) {
  for (Rank& rank : ranks_) rank.enter(tables, chunk);
}

// The ranks' ops differ, but they have the same exchanges in the same order.
void Stage::replay(Part part) {
  std::vector<int> next;
  next.reserve(ranks_.size());
  for (const Rank& rank : ranks_) next.push_back(ops_of(rank, part).begin);
  while (true) {
    for (size_t i = 0; i < next.size(); ++i)
      next[i] = queue_until_exchange(ranks_[i], {next[i], ops_of(ranks_[i], part).end});
    if (next.front() == ops_of(ranks_.front(), part).end) break;
    run_exchange(next);
    for (int& index : next) ++index;
  }
  exchange_->meet();
}

void Stage::run_exchange(std::span<const int> ops) {
  std::vector<const op::Gather*> gathers;
  std::vector<int> producers;
  std::vector<const op::Embed*> embeds;
  for (size_t rank = 0; rank < ops.size(); ++rank) {
    const Program& program = ranks_[rank].program();
    gathers.push_back(std::get_if<op::Gather>(&program.ops[ops[rank]]));
    embeds.push_back(std::get_if<op::Embed>(&program.ops[ops[rank]]));
    producers.push_back(producer_for(program, ops[rank]));
  }
  const bool across = bridge_ != nullptr && bridge_->gathers();
  if (across && gathers.front() != nullptr) {
    for (size_t rank = 0; rank < ops.size(); ++rank) {
      if (producers[rank] != kNone) ranks_[rank].queue(producers[rank]);
    }
    bridge_->gather(ranks_, gathers);
  } else if (across) {
    bridge_->share_rows(ranks_, embeds);
  } else if (gathers.front() != nullptr) {
    exchange_->gather(gathers, producers);
  } else {
    exchange_->share_rows(embeds);
  }
}

void Stage::queue_head_ops(const Tables& tables, Range chunk) {
  enter(tables, chunk);
  replay(Part::kHead);
  if (ranks_.front().program().logits != kNone) ranks_.front().queue_sampling();
}

void Stage::capture(const Tables& tables) {
  if (!takes_part(tables)) return;
  const Stream origin = ranks_.front().compute().stream();
  enter(tables);
  runtime_.begin_capture(origin);
  exchange_->fan_out();
  replay(Part::kBody);
  if (tables.bucket.has_head() && ranks_.front().program().logits != kNone) {
    queue_head_ops(tables, {0, tables.bucket.rows});
  }
  exchange_->fan_in();
  graphs_.try_emplace(tables.bucket, runtime_, runtime_.end_capture(origin));
  check(runtime_);
}

void Stage::queue_body(const Tables& tables, const Stage* previous, const Sampled* sampled) {
  if (!takes_part(tables)) return;
  const bool drafts = tables.bucket.drafts;
  enter(tables);
  // The first rank's stream is the one that brings the samples to the host.
  if (tables.has_sampled_tokens) exchange_->fan_out();
  for (const Rank& rank : ranks_) {
    rank.upload_tables();
    if (tables.has_sampled_tokens) rank.carry_tokens(sampled);
  }
  if (previous != nullptr && !drafts) previous->exchange_->hand_over(ranks_);
  if (bridge_ != nullptr && !drafts) bridge_->receive(ranks_);
  if (tables.bucket.rows == 0) {
    replay(Part::kBody);
  } else {
    exchange_->fan_in();
    ranks_.front().compute().launch(*graphs_.at(tables.bucket));
    exchange_->fan_out();
  }
  if (bridge_ == nullptr) return;
  bridge_->send(ranks_);
  exchange_->fan_in();
}

void Stage::queue_head(const Tables& tables, Range chunk, Sampled* sampled) {
  if (!tables.bucket.has_head()) queue_head_ops(tables, chunk);
  enter(tables, chunk);
  if (ranks_.front().program().logits != kNone) ranks_.front().copy_sampled(sampled + chunk.begin);
}

void Stage::queue_pass(int replica, std::span<const Step* const> pieces) {
  TENON_ASSERT(std::ssize(pieces) <= ranks_.front().layout().bounds.pass_pieces);
  Tables& tables = replicas_[replica].tables;
  tables = pass_writer_.write_pass(pieces, replicas_[replica].table_memory.bytes());
  if (replicas_.size() == 1) {
    enter(tables);
    for (const Rank& rank : ranks_) rank.upload_tables();
    replay(Part::kEncoder);
    return;
  }
  Rank& rank = ranks_[replica];
  rank.enter(tables);
  rank.upload_tables();
  queue_until_exchange(rank, ops_of(rank, Part::kEncoder));
}

// Null if the reader reaches none. Every rank of a split encoder ends with all of the output.
const Rank* Stage::source_for(const Rank& reader, int replica) const {
  const auto nearby = std::ranges::find(ranks_, reader.device(), &Rank::device);
  if (replicas_.size() == 1 && nearby != ranks_.end()) return &*nearby;
  return peer_access_ || ranks_[replica].device() == reader.device() ? &ranks_[replica] : nullptr;
}

void Stage::encode(std::span<const Piece> pieces, std::span<const Rank* const> readers,
                   const UseFeatures& use) {
  const Program& program = ranks_.front().program();
  const auto count = static_cast<int>(pieces.size());
  const int passes = std::min(count, static_cast<int>(replicas_.size()));
  std::vector<Range> outputs(count);
  for (int replica = 0; replica < passes; ++replica) {
    std::vector<const Step*> steps;
    for (int index = replica, first = 0; index < count; first = outputs[index].end, index += passes) {
      const Step* step = steps.emplace_back(pieces[index].step);
      outputs[index] = Range{0, rows_at(program.tensors[program.features].rows, step->encoder_rows)} + first;
    }
    queue_pass(replica, steps);
  }
  for (int index = 0; index < count; ++index) {
    const int replica = index % passes;
    const FeatureBlocks blocks = pieces[index].blocks;
    std::vector<const Rank*> out_of_reach;
    for (const Rank* reader : readers) {
      if (const Rank* source = source_for(*reader, replica)) {
        reader->fetch_features(blocks, *source, outputs[index]);
      } else {
        out_of_reach.push_back(reader);
      }
    }
    if (out_of_reach.empty() && !use) continue;
    const RowsView features = ranks_[replica].copy_activations(
        ranks_[replica].program().features, outputs[index], replicas_[replica].features.as<float>());
    ranks_[replica].compute().finish();
    check_waits();
    for (const Rank* reader : out_of_reach) reader->store_features(blocks, features);
    if (use) use(blocks, features);
  }
  // Whatever is queued next may then read the blocks, and overwrite the outputs and the tables.
  for (const Rank* reader : readers) reader->finish_fetching();
  for (int replica = 0; replica < passes; ++replica) ranks_[replica].compute().finish();
  check_waits();
}

}  // namespace tenon::gpu

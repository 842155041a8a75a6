#include "engine/schedule/scheduler.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace tenon {
namespace {

// After so many, the next in line starts before any other.
constexpr int kMostPasses = 16;
// The most places that requests give up in one step.
constexpr int kMostPlacesFreed = 8;
// What is kept for prompts when the siblings of a few requests could take the whole budget.
constexpr int kPromptShare = 8;

int work_left(const Sequence& sequence) { return sequence.certain() - sequence.scheduled; }
bool decodes(const Sequence& sequence) { return work_left(sequence) <= 1; }

}  // namespace

Scheduler::Scheduler(const SchedulerConfig& config)
    : config_(config), caches_(config.caches, config.token_budget) {}

void Scheduler::add(Sequence sequence) {
  TENON_ASSERT(sequence.known() > 0);
  caches_.add(sequence);
  const RequestId id = sequence.id;
  enqueue(sequences_.emplace(id, std::move(sequence)).first->second);
}

void Scheduler::resume(RequestId id) {
  Sequence& sequence = sequences_.at(id);
  sequence.is_paused = false;
  if (paused_.erase(id) > 0) enqueue(sequence);
}

void Scheduler::enqueue(Sequence& sequence) {
  if (sequence.is_paused) {
    paused_.insert(sequence.id);
    return;
  }
  if (!sequence.is_long && sequence.known() > config_.short_rope_length) {
    sequence.is_long = true;
    sequence.root = digest_of({bytes_of(sequence.root), "long"});
    sequence.hashes.clear();
  }
  sequence.passed = 0;
  waiting_.add(sequence, sequence.known() - caches_.longest_hit(sequence));
}

// Of a running sequence that is in no step.
void Scheduler::requeue(Sequence& sequence) {
  keep_draft_tokens(sequence, 0);
  release_blocks(sequence);
  sequence.was_preempted = true;
  running_.erase(sequence.order());
  waiting_.count_running(sequence, -1);
  enqueue(sequence);
}

void Scheduler::remove(RequestId id) {
  Sequence& sequence = sequences_.at(id);
  if (running_.erase(sequence.order()) > 0) waiting_.count_running(sequence, -1);
  waiting_.remove(sequence);
  paused_.erase(id);
  aside_.erase(id);
  sequence.removed = true;
  drop_if_idle(sequence);
}

// A block of each group is left for each running sequence, so that no draft token is the cause of a
// preemption in its step.
bool Scheduler::make_room(RequestId id) {
  Sequence& sequence = sequences_.at(id);
  if (!sequence.is_long && sequence.known() >= config_.short_rope_length) return false;
  if (sequence.unverified + 1 >= config_.token_budget) return false;
  caches_.advance(sequence);
  return caches_.grow(sequence, sequence.known() + 1, running() * static_cast<int>(sequence.tables.size()));
}

void Scheduler::add_draft_token(RequestId id, TokenId token) {
  Sequence& sequence = sequences_.at(id);
  sequence.tokens.push_back(token);
  ++sequence.unverified;
  TENON_ASSERT(sequence.steps_outstanding == 0 && sequence.scheduled + 1 == sequence.certain());
}

ScheduledStep Scheduler::schedule() {
  ScheduledStep scheduled;
  const int most = std::min(running(), config_.token_budget);
  const auto reserve = [most](auto&... lists) { (lists.reserve(most), ...); };
  reserve(scheduled.requests, scheduled.logits, scheduled.step.rows, scheduled.step.sequences,
          scheduled.step.logit_rows);
  // When all decode, their tables list the held blocks and at most one new one each; shared blocks repeat.
  scheduled.step.blocks.reserve(pool().capacity() - pool().free_count() + most);
  // What a preemption frees may be what a sequence before it was waiting for.
  uint64_t before = 0;
  do {
    before = preemptions_;
    fill(scheduled);
  } while (scheduled.step.empty() && preemptions_ != before);
  // Media is decoded, and with its own ranks encoded, ahead of the step that has room for it.
  for (const auto& [order, sequence] : running_) caches_.media().prepare(*sequence);
  return scheduled;
}

void Scheduler::fill(ScheduledStep& scheduled) {
  Filling filling{scheduled, config_.token_budget};
  stop_sequences(filling);
  free_places(filling);

  for (Sequence* sequence : running_sequences()) caches_.advance(*sequence);
  for (Sequence* sequence : caches_.recall()) {
    aside_.erase(sequence->id);
    enqueue(*sequence);
  }
  const uint64_t preemptions_before = preemptions_;
  for (auto next = running_.begin(); next != running_.end(); ++next) {
    const Sequence::Order order = next->first;
    if (grow_or_preempt(*next->second)) continue;
    filling.cut_off = order;
    filling.admits = false;
    break;
  }
  // A newcomer would only take back the blocks that were just found to be too few.
  if (preemptions_ != preemptions_before) filling.admits = false;

  // A prompt's chunks can follow each other down a pipeline, but a sequence's tokens cannot, so each step
  // takes only its share of those that decode.
  const auto is_decoding = [](const Sequence* sequence) { return decodes(*sequence); };
  filling.places = config_.stages == 1
                       ? running()
                       : ceil_div(static_cast<int>(std::ranges::count_if(running_sequences(), is_decoding)),
                                  config_.stages);

  for (std::optional<int64_t> done; filling.budget > 0;) {
    const auto later =
        done ? running_.upper_bound({*done, std::numeric_limits<RequestId>::max()}) : running_.begin();
    std::optional<int64_t> priority;
    if (later != running_.end()) priority = later->first.first;
    if (!waiting_.empty() && waiting_.first().priority > done)
      priority = std::min(priority.value_or(waiting_.first().priority), waiting_.first().priority);
    if (!priority) return;
    fill_with(*priority, filling);
    done = priority;
  }
}

// Keys in the cache are rotated, so a sequence that outgrows the short rotary factors is computed again.
void Scheduler::stop_sequences(Filling& filling) {
  std::vector<Sequence*> stopping;
  std::ranges::copy_if(running_sequences(), std::back_inserter(stopping), [&](const Sequence* sequence) {
    return sequence->is_paused || (!sequence->is_long && sequence->known() > config_.short_rope_length);
  });
  for (Sequence* sequence : stopping) {
    if (sequence->steps_outstanding > 0) {
      filling.resting.push_back(sequence);
    } else {
      requeue(*sequence);
    }
  }
}

// For each request that has no place, the one with the most gives one up, unless it has a higher priority.
void Scheduler::free_places(Filling& filling) {
  if (waiting_.empty() || running() + kMostPlacesFreed <= config_.max_sequences) return;
  const auto places_of = [&](const Sequence* sequence) {
    const bool may_yield =
        sequence->priority >= waiting_.first().priority && std::ranges::count(filling.resting, sequence) == 0;
    return may_yield && sequence->siblings.before > 0 ? waiting_.running_of(sequence->request()) : 0;
  };
  for (int wanted = waiting_.requests_left_out(kMostPlacesFreed) - (config_.max_sequences - running());
       wanted > 0 && !running_.empty(); --wanted) {
    Sequence* victim = std::ranges::max(std::views::reverse(running_sequences()), {}, places_of);
    if (places_of(victim) < 2) return;
    if (victim->steps_outstanding > 0) {
      filling.resting.push_back(victim);
    } else {
      requeue(*victim);
      ++preemptions_;
    }
  }
}

void Scheduler::fill_with(int64_t priority, Filling& filling) {
  std::vector<Sequence*> firsts;  // of their requests
  std::vector<Sequence*> siblings;
  std::vector<Sequence*> prompts;
  for (auto next = running_.lower_bound({priority, 0});
       next != running_.end() && next->first.first == priority && next->first < filling.cut_off; ++next) {
    Sequence* sequence = next->second;
    if (sequence->scheduled == sequence->known() || std::ranges::count(filling.resting, sequence) > 0)
      continue;
    const bool is_first = firsts.empty() || firsts.back()->request() != sequence->request();
    (!decodes(*sequence) ? prompts : is_first ? firsts : siblings).push_back(sequence);
  }
  const bool has_prompts = !prompts.empty() || has_newcomer(priority, filling);
  take_decoding(firsts, 0, filling);
  const int spared = has_prompts ? ceil_div(config_.token_budget, kPromptShare) : 0;
  const size_t early = std::min<size_t>(siblings.size(), std::max(0, filling.budget - spared));
  take_decoding(std::span(siblings).first(early), spared, filling);
  take_prompts(priority, std::move(prompts), filling);
  take_decoding(std::span(siblings).subspan(early), 0, filling);
}

void Scheduler::take_decoding(std::span<Sequence* const> sequences, int spared, Filling& filling) {
  for (Sequence* sequence : sequences) {
    if (filling.budget <= spared || filling.places <= 0) return;
    const int taken = take(*sequence, filling.budget - spared, filling.scheduled);
    filling.places -= taken > 0 ? 1 : 0;
    filling.budget -= taken;
  }
}

bool Scheduler::has_newcomer(int64_t priority, const Filling& filling) const {
  return filling.admits && !waiting_.empty() && waiting_.first().priority == priority &&
         running() < config_.max_sequences;
}

void Scheduler::take_prompts(int64_t priority, std::vector<Sequence*> prompts, Filling& filling) {
  take_small_prompts(priority, prompts, filling);
  for (Sequence* sequence : prompts) take_prompt(*sequence, filling.budget, filling);
  while (filling.budget > 0 && has_newcomer(priority, filling)) {
    Sequence& sequence = waiting_.next();
    if (steps_aside(sequence)) continue;
    if (!admit(sequence, filling.budget)) return waiting_.keep_turn(sequence);
    take_prompt(sequence, filling.budget, filling);
  }
}

// Half of the budget goes first to prompts of at most half the size of the oldest, the smallest first. So the
// oldest still advances, and prompts that are alike keep their order.
void Scheduler::take_small_prompts(int64_t priority, std::vector<Sequence*>& prompts, Filling& filling) {
  if (prompts.empty() && !has_newcomer(priority, filling)) return;
  const int small = (prompts.empty() ? waiting_.work_of(waiting_.next()) : work_left(*prompts.front())) / 2;
  bool admits = true;
  for (int offered = filling.budget / 2; offered > 0;) {
    const auto running =
        std::ranges::min_element(prompts, {}, [](const Sequence* prompt) { return work_left(*prompt); });
    const int most = running != prompts.end() ? std::min(small, work_left(**running) - 1) : small;
    Sequence* newcomer = admits && has_newcomer(priority, filling) ? waiting_.smallest() : nullptr;
    if (newcomer != nullptr && waiting_.work_of(*newcomer) <= most) {
      if (steps_aside(*newcomer)) continue;
      Sequence& next = waiting_.next();
      admits = (newcomer == &next || next.passed < kMostPasses) && admit(*newcomer, offered);
      if (!admits) continue;
      ++next.passed;
      offered -= take_prompt(*newcomer, offered, filling);
    } else if (running != prompts.end() && work_left(**running) <= small) {
      offered -= take_prompt(**running, offered, filling);
      prompts.erase(running);
    } else {
      return;
    }
  }
}

// Returns what it took of the budget. Far into a prompt a token costs several, which others in the step would
// have to wait for.
int Scheduler::take_prompt(Sequence& sequence, int budget, Filling& filling) {
  if (budget <= 0) return 0;
  catch_up(sequence);
  const bool is_weighed =
      config_.chunked_prefill && config_.positions_per_token > 0 && !filling.scheduled.step.rows.empty();
  const double weight =
      is_weighed ? 1 + static_cast<double>(sequence.scheduled) / config_.positions_per_token : 1;
  const int taken = take(sequence, std::max(1, static_cast<int>(budget / weight)), filling.scheduled);
  const int cost = std::max(taken, std::min(budget, static_cast<int>(std::ceil(taken * weight))));
  filling.budget -= cost;
  return cost;
}

// Finds blocks for all of a running sequence's known tokens, preempting from the back of the queue. So the
// first sequence always advances.
bool Scheduler::grow_or_preempt(Sequence& sequence) {
  while (!caches_.grow(sequence, sequence.known())) {
    Sequence& victim = *running_.rbegin()->second;
    if (victim.steps_outstanding > 0) return false;
    requeue(victim);
    ++preemptions_;
    if (&victim == &sequence) return false;
  }
  return true;
}

bool Scheduler::steps_aside(Sequence& sequence) {
  if (caches_.lets_start(sequence)) return false;
  waiting_.remove(sequence);
  aside_.insert(sequence.id);
  return true;
}

// A sequence starts only if all of its known tokens have room, so a prefill is never begun in vain.
bool Scheduler::admit(Sequence& sequence, int budget) {
  const int hit = caches_.longest_hit(sequence);
  if (!config_.chunked_prefill && sequence.known() - hit > budget) return false;
  if (!caches_.start_from(sequence, hit)) return false;
  if (!sequence.was_preempted) sequence.cached_tokens = hit;
  waiting_.remove(sequence);
  waiting_.count_running(sequence, 1);
  running_.emplace(sequence.order(), &sequence);
  return true;
}

// Sequences with a common prefix may be admitted before any has computed all of it. So each looks again, and
// takes what another has computed in place of its own empty blocks.
void Scheduler::catch_up(Sequence& sequence) {
  if (sequence.steps_outstanding > 0) return;
  const int computed = sequence.scheduled;
  const int hit = caches_.longest_hit(sequence);
  if (hit > computed && caches_.start_from(sequence, hit) && !sequence.was_preempted)
    sequence.cached_tokens += hit - computed;
}

// Puts as many of a sequence's tokens in the step as the budget and its media allow, and returns their count.
int Scheduler::take(Sequence& sequence, int budget, ScheduledStep& scheduled) {
  Step& step = scheduled.step;
  const int limit = sequence.is_held ? sequence.certain() - 1 : sequence.known();
  const int wanted = std::min(sequence.scheduled + budget, limit);
  if (wanted <= sequence.scheduled) return 0;
  const Range positions{sequence.scheduled, caches_.reach(sequence, wanted, limit, scheduled)};
  if (positions.empty()) return 0;
  if (sequence.unverified > 0) keep_draft_tokens(sequence, positions.end - sequence.certain());
  const int row_of_position = static_cast<int>(step.rows.size()) - positions.begin;
  append_rows(sequence, positions, step);

  for (int position = positions.begin; position < positions.end; ++position) {
    const bool samples = position + 1 >= sequence.certain();
    if (samples || sequence.unscored.contains(position)) {
      step.logit_rows.push_back(row_of_position + position);
      scheduled.logits.push_back({sequence.id, position, samples});
    }
  }
  caches_.attach(sequence, positions, scheduled);
  sequence.unscored.begin = std::max(sequence.unscored.begin, positions.end);
  sequence.scheduled = positions.end;
  ++sequence.steps_outstanding;
  scheduled.requests.push_back(sequence.id);
  if (!std::exchange(sequence.has_run, true)) scheduled.newcomers.push_back(sequence.id);

  const bool ends_unknown = is_sampled(sequence.tokens[positions.end - 1]);
  caches_.publish(sequence, {positions.begin, positions.end - (ends_unknown ? 1 : sequence.unverified)});
  return positions.size();
}

void Scheduler::learn(Sequence& sequence, int position, TokenId token) {
  if (position > sequence.scheduled) return;  // it was sampled after a rejected draft token
  if (token == kNone) {
    keep_draft_tokens(sequence, 0);
    sequence.scheduled = position - 1;
    return;
  }
  if (sequence.unverified > 0 && sequence.tokens[position] == token) {
    --sequence.unverified;
  } else {
    keep_draft_tokens(sequence, 0);
    sequence.tokens.resize(position + 1);
    sequence.tokens.back() = token;
  }
  if (sequence.scheduled > position) caches_.publish(sequence, {position, position + 1});
}

// Takes back the others. What they left in the cache is past the sequence's end, and is never read.
void Scheduler::keep_draft_tokens(Sequence& sequence, int count) {
  if (sequence.unverified == count) return;
  sequence.tokens.resize(sequence.certain() + count);
  sequence.unverified = count;
  sequence.scheduled = std::min(sequence.scheduled, sequence.known());
  sequence.in_draft_cache = std::min(sequence.in_draft_cache, sequence.known());
  caches_.roll_back(sequence);
}

void Scheduler::apply(const ScheduledStep& scheduled, std::span<const TokenId> tokens) {
  for (size_t row = 0; row < scheduled.logits.size(); ++row) {
    const auto [id, position, samples] = scheduled.logits[row];
    if (samples) learn(sequences_.at(id), position + 1, tokens[row]);
  }
  caches_.complete(scheduled);
  for (const RequestId id : scheduled.requests) {
    Sequence& sequence = sequences_.at(id);
    --sequence.steps_outstanding;
    drop_if_idle(sequence);
  }
}

std::vector<RequestId> Scheduler::answer(BlockId slot, bool filled) {
  caches_.media().answer(slot, filled);
  std::vector<RequestId> stranded;
  if (filled) return stranded;
  for (const auto& [order, sequence] : running_) {
    if (std::ranges::count(sequence->pieces, slot, &PieceUse::slot) > 0) stranded.push_back(sequence->id);
  }
  return stranded;
}

void Scheduler::release_blocks(Sequence& sequence) {
  caches_.release(sequence);
  sequence.scheduled = 0;
  sequence.in_draft_cache = 0;
}

void Scheduler::drop_if_idle(Sequence& sequence) {
  if (!sequence.removed || sequence.steps_outstanding > 0) return;
  release_blocks(sequence);
  sequences_.erase(RequestId{sequence.id});
}

}  // namespace tenon

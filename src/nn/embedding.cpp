#include "nn/embedding.h"

#include "nn/sharding.h"

namespace tenon {
namespace {

WeightId own_rows(const Table& table) {
  const auto& [scope, entries, width] = table;
  const WeightSlice own{{(scope / "weight").name(), {entries, width}}, own_channels(scope, entries)};
  return scope.builder().weight({.inputs = width, .slices = {own}});
}

Tensor embed(const Table& source, op::Embed::Key key, float scale) {
  Builder& builder = source.scope.builder();
  std::vector<Range> entries(builder.ranks());
  for (int rank = 0; rank < builder.ranks(); ++rank) {
    entries[rank] = channels_of_rank(source.entries, builder.ranks(), rank);
  }
  const Tensor out = builder.tensor(Rows::kTokens, source.width);
  builder.record(op::Embed{key, own_rows(source), std::move(entries), scale, out.id});
  return out;
}

}  // namespace

Tensor embed_tokens(const Table& tokens, float scale) { return embed(tokens, op::Embed::Key::kToken, scale); }

Tensor add_position_embeddings(const Table& positions, Tensor x) {
  Builder& builder = positions.scope.builder();
  const Tensor rows = embed(positions, op::Embed::Key::kPosition, 1);
  const Tensor out = builder.tensor(x.rows, x.width);
  builder.record(op::Add{x.id, rows.id, out.id});
  return out;
}

Tensor logit_rows(const Scope& scope, Tensor x) { return scope.builder().begin_head(x); }

Tensor logits(const Table& vocabulary, Tensor x) {
  const Scope& scope = vocabulary.scope;
  const Tensor part = scope.builder().tensor(x.rows, own_channels(scope, vocabulary.entries).size());
  if (part.width > 0) {
    scope.builder().record(op::Linear{.in = x.id, .weight = own_rows(vocabulary), .out = part.id});
  }
  return gather_to_first(scope, part, vocabulary.entries);
}

Tensor adjust_logits(const Scope& scope, Tensor logits, float scale, const std::vector<int>& banned) {
  if (logits.id != kNone) scope.builder().record(op::AdjustLogits{logits.id, scale, banned});
  return logits;
}

}  // namespace tenon

#include "nn/embedding.h"

#include "nn/rows.h"
#include "nn/sharding.h"

namespace tenon {
namespace {

WeightId own_rows(const Table& table, Weight::Role role) {
  const auto& [scope, entries, width, stored] = table;
  const WeightSlice own{stored.value_or(StoredTensor{(scope / "weight").name(), {entries, width}}),
                        own_channels(scope, entries)};
  return scope.builder().weight({.role = role, .inputs = width, .slices = {own}});
}

Tensor embed(const Table& source, op::Embed::Key key, float scale, Rows rows = Rows::kTokens,
             ListId list = kNone, TokenId filler = 0, ListId factors = kNone) {
  Builder& builder = source.scope.builder();
  std::vector<Range> entries(builder.ranks());
  for (int rank = 0; rank < builder.ranks(); ++rank) {
    entries[rank] = channels_of_rank(source.entries, builder.ranks(), rank);
  }
  const Tensor out = builder.tensor(rows, source.width);
  const bool has_tokens = key == op::Embed::Key::kToken || key == op::Embed::Key::kTokenOrFiller;
  builder.record(op::Embed{key,
                           own_rows(source, has_tokens ? Weight::Role::kVocabulary : Weight::Role::kTable),
                           std::move(entries), scale, out.id, list, filler, factors});
  return out;
}

}  // namespace

Tensor embed_tokens(const Table& tokens, float scale) { return embed(tokens, op::Embed::Key::kToken, scale); }

Tensor embed_tokens_or_filler(const Table& tokens, float scale, TokenId filler) {
  return embed(tokens, op::Embed::Key::kTokenOrFiller, scale, Rows::kTokens, kNone, filler);
}

Tensor add_position_embeddings(const Table& positions, Tensor x) {
  return add(positions.scope, x, embed(positions, op::Embed::Key::kPosition, 1));
}

Tensor look_up(const Table& table, ListId list, Rows rows, ListId factors) {
  return embed(table, op::Embed::Key::kListed, 1, rows, list, 0, factors);
}

Tensor add_features(const Scope& scope, Tensor x, int column) {
  const Tensor out = scope.builder().tensor(x.rows, x.width);
  scope.builder().record(op::AddFeatures{x.id, column, out.id});
  scope.builder().read_features();
  return out;
}

Tensor logit_rows(const Scope& scope, Tensor x) {
  Builder& builder = scope.builder();
  builder.begin_head();
  const Tensor selected = builder.tensor(Rows::kLogits, x.width);
  builder.record(op::SelectLogitRows{x.id, selected.id});
  return selected;
}

Tensor logits(const Table& vocabulary, Tensor x) {
  const Scope& scope = vocabulary.scope;
  const Tensor part =
      scope.builder().tensor(x.rows, own_channels(scope, vocabulary.entries).size(), Element::kFloat);
  if (part.width > 0) {
    scope.builder().record(
        op::Linear{.in = x.id, .weight = own_rows(vocabulary, Weight::Role::kVocabulary), .out = part.id});
  }
  return gather_to_first(scope, part, vocabulary.entries);
}

Tensor adjust_logits(const Scope& scope, Tensor logits, float scale, const std::vector<int>& banned,
                     float soft_cap) {
  const bool changes = scale != 1 || !banned.empty() || soft_cap != 0;
  if (logits.id != kNone && changes)
    scope.builder().record(op::AdjustLogits{logits.id, scale, banned, soft_cap});
  return logits;
}

}  // namespace tenon

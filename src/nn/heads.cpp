#include "nn/heads.h"

#include "nn/norm.h"

namespace tenon {
namespace {

// Null on the ranks that have no head.
const Pooler* begin_pooling(const Scope& root) {
  root.builder().begin_head();
  return root.builder().rank() == 0 ? root.recording().pooler : nullptr;
}

Tensor pool_tokens(const Scope& root, Tensor hidden, const Pooler& pooler) {
  const bool is_output = pooler.layers.empty() && pooler.label_tokens.empty();
  const Tensor pooled =
      root.builder().tensor(Rows::kLogits, hidden.width, is_output ? Element::kFloat : Element::kActivation);
  root.builder().record(op::PoolTokens{hidden.id, pooler.method, pooled.id});
  return pooled;
}

Tensor label_logits(const Scope& root, Tensor hidden, const LanguageHead& head) {
  const Pooler* pooler = begin_pooling(root);
  if (pooler == nullptr) return {.rows = Rows::kLogits};
  std::vector<LinearSlice> labels;
  labels.reserve(pooler->label_tokens.size());
  for (const TokenId token : pooler->label_tokens)
    labels.push_back({head.vocabulary.scope, head.vocabulary.entries, {token, token + 1}});
  const Tensor logits =
      small_linear(labels, pool_tokens(root, hidden, *pooler), {.element = Element::kFloat});
  return adjust_logits(root, logits, head.scale, {}, head.soft_cap);
}

}  // namespace

Tensor pool(const Scope& root, Tensor hidden) {
  const Pooler* pooler = begin_pooling(root);
  if (pooler == nullptr) return {.rows = Rows::kLogits};
  Tensor x = pool_tokens(root, hidden, *pooler);
  for (const PooledLayer& layer : pooler->layers) {
    const Scope scope = Scope(root.recording()) / layer.name;
    const Element element = &layer == &pooler->layers.back() ? Element::kFloat : Element::kActivation;
    x = layer.kind == PooledLayer::Kind::kLayerNorm
            ? layer_norm(scope, x, layer.epsilon, layer.bias)
            : small_linear({{scope, layer.outputs, {0, layer.outputs}}}, x,
                           {.bias = layer.bias, .activation = layer.activation, .element = element});
  }
  return x;
}

Tensor language_head(const Scope& root, Tensor stream, const LanguageHead& head) {
  if (const Pooler* pooler = root.recording().pooler) {
    const Tensor hidden = head.final_norm(stream);
    return pooler->label_tokens.empty() ? pool(root, hidden) : label_logits(root, hidden, head);
  }
  const Tensor all = logits(head.vocabulary, head.final_norm(logit_rows(root, stream)));
  return adjust_logits(root, all, head.scale, head.banned, head.soft_cap);
}

}  // namespace tenon

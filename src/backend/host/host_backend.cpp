#include "backend/host/host_backend.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "backend/host/sizing.h"
#include "base/error.h"

namespace tenon {

HostBackend::HostBackend(const Program& program, const RankLayout& layout, Communicator& communicator)
    : program_(program),
      layout_(layout),
      communicator_(communicator),
      memory_(layout.total_bytes()),
      arena_(memory_.data() + layout.weights_bytes),
      owners_(layout.bounds.tokens) {}

RowsView HostBackend::tensor(TensorId id) const {
  if (id == kNone) return {};
  const auto [rows, width] = program_.tensors[id];
  const auto [offset, stride] = layout_.tensors[id];
  const int count = rows == Rows::kTokens ? static_cast<int>(step_->rows.size()) : chunk_.size();
  return {reinterpret_cast<float*>(arena_ + offset), stride, count, width};
}

MatrixView HostBackend::matrix(WeightId id) const {
  const Weight& weight = program_.weights[id];
  return {memory_.data() + layout_.weights[id], layout_.bounds.weight_type, weight.padded_channels(),
          weight.inputs};
}

float* HostBackend::vector(WeightId id) const {
  return id == kNone ? nullptr : reinterpret_cast<float*>(memory_.data() + layout_.weights[id]);
}

CacheView HostBackend::cache(CacheId id) const {
  return {arena_ + layout_.arena_bytes + layout_.caches[id].offset, layout_.caches[id].page};
}

void HostBackend::store_weight(WeightId weight, Range channels, const std::byte* rows) {
  if (program_.weights[weight].kind == Weight::Kind::kMatrix) {
    pack(matrix(weight), channels, rows);
  } else {
    std::memcpy(vector(weight) + channels.begin, rows, sizeof(float) * channels.size());
  }
}

void HostBackend::run_body(const Step& step) {
  TENON_ASSERT(std::ssize(step.rows) <= layout_.bounds.tokens);
  replay(step, {0, program_.head_begin});
}

RowsView HostBackend::run_head(const Step& step, Range chunk) {
  TENON_ASSERT(chunk.size() <= layout_.bounds.logit_rows);
  chunk_ = chunk;
  replay(step, {program_.head_begin, static_cast<int>(program_.ops.size())});
  return tensor(program_.logits);
}

void HostBackend::replay(const Step& step, Range ops) {
  step_ = &step;
  for (op_index_ = ops.begin; op_index_ < ops.end; ++op_index_) {
    std::visit([this](const auto& op) { run(op); }, program_.ops[op_index_]);
  }
}

void HostBackend::run(const op::Embed& op) {
  const RowsView out = tensor(op.out);
  for (int row = 0; row < out.rows; ++row) {
    const StepRow& input = step_->rows[row];
    const int key = op.key == op::Embed::Key::kToken ? input.token : input.position;
    if (key < 0) {
      // Every rank has the step, so each takes a given embedding for itself.
      owners_[row] = program_.seat.rank;
      std::copy_n(&step_->embeddings[static_cast<size_t>(embedded_row(key)) * out.width], out.width,
                  out.row(row));
      continue;
    }
    const auto owner = std::ranges::find_if(op.entries, [&](Range owned) { return owned.contains(key); });
    TENON_ASSERT(owner != op.entries.end());
    owners_[row] = static_cast<int>(owner - op.entries.begin());
    if (owners_[row] != program_.seat.rank) continue;
    unpack(matrix(op.table), key - owner->begin, out.row(row));
    for (float& x : out[row]) x *= op.scale;
  }
  communicator_.gather_rows(program_.seat.rank, out, owners_);
}

void HostBackend::run(const op::Add& op) {
  const RowsView left = tensor(op.left);
  const RowsView right = tensor(op.right);
  const RowsView out = tensor(op.out);
  for (int row = 0; row < out.rows; ++row) {
    for (int i = 0; i < out.width; ++i) out[row][i] = left[row][i] + right[row][i];
  }
}

void HostBackend::run(const op::Norm& op) {
  norm({tensor(op.in), vector(op.gain), vector(op.bias), op.epsilon, tensor(op.out)});
}

void HostBackend::run(const op::Linear& op) {
  RowsView residual = tensor(op.residual);
  if (residual.data != nullptr) residual.data += op.residual_column;
  linear({tensor(op.in), matrix(op.weight), program_.weights[op.weight].gated, vector(op.bias), op.activation,
          op.limit, residual, tensor(op.out)});
}

void HostBackend::run(const op::RopeAngles& op) {
  const RowsView out = tensor(op.out);
  const size_t pairs = op.rope.frequencies.size();
  for (int row = 0; row < out.rows; ++row) {
    for (size_t pair = 0; pair < pairs; ++pair) {
      // The angle is rounded to a float, as it was in training.
      const double angle = static_cast<float>(step_->rows[row].position) * op.rope.frequencies[pair];
      out[row][pair] = static_cast<float>(std::cos(angle)) * op.rope.magnitude;
      out[row][pairs + pair] = static_cast<float>(std::sin(angle)) * op.rope.magnitude;
    }
  }
}

void HostBackend::run(const op::CacheWrite& op) {
  write_cache({step_, tensor(op.qkv), cache(op.cache), op.query_heads, op.query_scale, tensor(op.angles),
               vector(op.query_gain), vector(op.key_gain), op.epsilon});
}

void HostBackend::run(const op::Attention& op) {
  const std::span scratch(
      reinterpret_cast<float*>(arena_ + layout_.scratch[op_index_]),
      host::scratch_bytes(program_, program_.ops[op_index_], layout_.bounds) / sizeof(float));
  attend({step_, tensor(op.qkv), cache(op.cache), op.query_heads, op.window, op.sparse, op.first_head,
          scratch, tensor(op.out)});
}

void HostBackend::run(const op::Gather& op) {
  communicator_.gather_columns(program_.seat.rank, tensor(op.in), tensor(op.out));
}

void HostBackend::run(const op::SelectLogitRows& op) {
  const RowsView in = tensor(op.in);
  const RowsView out = tensor(op.out);
  for (int row = 0; row < out.rows; ++row) {
    std::copy_n(in.row(step_->logit_rows[chunk_.begin + row]), out.width, out.row(row));
  }
}

void HostBackend::run(const op::AdjustLogits& op) {
  const RowsView logits = tensor(op.logits);
  for (int row = 0; row < logits.rows; ++row) {
    for (float& logit : logits[row]) logit *= op.scale;
    for (const int token : op.banned) logits[row][token] = -std::numeric_limits<float>::infinity();
  }
}

void HostBackend::run(const op::Send& op) { communicator_.send(program_.seat.rank, tensor(op.in)); }

void HostBackend::run(const op::Receive& op) { communicator_.receive(program_.seat.rank, tensor(op.out)); }

}  // namespace tenon

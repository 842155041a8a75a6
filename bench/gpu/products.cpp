// A model's products, on the fastest of their kernels, beside cuBLASLt's best for the bare product. Some
// results of each are checked, since these sizes are too large for the conformance suite's reference.

#include <fmt/core.h>

#include <cmath>
#include <limits>

#include "base/random.h"
#include "gpu/rig.h"
#include "graph/weights.h"

namespace tenon::bench {
namespace {

using gpu::Half;

constexpr int kRowCounts[] = {1, 8, 16, 32, 64, 128, 256, 512, 1024, 2048};
constexpr int kMostLogitRows = 256;
constexpr int kCheckedResults = 48;

struct Product {
  enum class Ending { kPlain, kResidual, kGated, kLogits };

  const char* name;
  int channels;
  int inputs;
  Ending ending;

  bool gives_floats() const { return ending == Ending::kLogits; }
  size_t weight_halves() const { return size_t{1} * channels * round_up(inputs, gpu::kDepth); }
};
using enum Product::Ending;

class Trial {
 public:
  Trial(Rig& rig, const Product& product, int rows, void* out)
      : rig_(rig), product_(product), rows_(rows), in_{rig.pool(), product.inputs}, out_(out) {}

  // The fastest of the kernels, and its time.
  std::pair<std::string, double> fastest() {
    const bool gated = product_.ending == kGated;
    const int columns = gated ? product_.channels / 2 : product_.channels;
    gpu::Linear linear{.type = rig_.type(),
                       .in = in_,
                       .rows = rows_,
                       .weight = {nullptr, product_.channels, product_.inputs},
                       .gated = gated,
                       .activation = gated ? Activation::kSilu : Activation::kIdentity,
                       .timed_out = rig_.timed_out()};
    if (product_.ending == kResidual) linear.residual = {rig_.pool(), columns};
    if (product_.gives_floats()) {
      linear.logits = {static_cast<float*>(out_), columns};
    } else {
      linear.out = {static_cast<Half*>(out_), columns};
    }
    const auto queue = [&](int index) {
      linear.weight.data = weight(index);
      rig_.runtime().launch(rig_.stream(), linear);
    };
    const auto expected = [&](int row, int column) {
      const auto sum = [&](int channel) {
        return dot(row, [&](int input) { return linear.weight.offset(channel, input); });
      };
      if (!gated) return sum(column) + (linear.residual.data ? residual(linear, row, column) : 0);
      const int channel = column / kGateGroup * kPanel + column % kGateGroup;
      const double gate = sum(channel);
      return gate / (1 + std::exp(-gate)) * sum(channel + kGateGroup);
    };
    std::pair<std::string, double> best{"", std::numeric_limits<double>::max()};
    for (const gpu::Variant& variant : rig_.runtime().variants(0, linear)) {
      if (rows_ < variant.least_rows || rows_ > variant.most_rows) continue;
      linear.variant = variant.id;
      verify(variant.name, queue, columns, expected);
      if (const double seconds = rig_.seconds(queue); seconds < best.second) best = {variant.name, seconds};
    }
    return best;
  }

  double cublas_seconds(Yardstick& yardstick) {
    const int algorithms =
        yardstick.propose({rig_.type(), rows_, product_.channels, product_.inputs, product_.gives_floats()});
    if (algorithms == 0) fail("cuBLASLt", yardstick.failure() ? yardstick.failure() : "it has no algorithm");
    double best = std::numeric_limits<double>::max();
    for (int algorithm = 0; algorithm < algorithms; ++algorithm) {
      const auto queue = [&](int index) {
        yardstick.multiply(rig_.stream(), algorithm, in_.data, weight(index), out_);
      };
      if (algorithm == 0) {
        verify("cuBLASLt", queue, product_.channels, [&](int row, int column) {
          return dot(row, [&](int input) { return int64_t{column} * product_.inputs + input; });
        });
      }
      best = std::min(best, rig_.seconds(queue));
    }
    return best;
  }

 private:
  const Half* weight(int index) const { return rig_.rotated(product_.weight_halves(), index); }

  double residual(const gpu::Linear& linear, int row, int column) const {
    return rig_.value_at(linear.residual.row(row) + column);
  }

  double dot(int row, const std::function<int64_t(int)>& offset_of) const {
    const Half* matrix = weight(0);
    double sum = 0;
    for (int i = 0; i < product_.inputs; ++i) {
      sum += rig_.value_at(in_.row(row) + i) * rig_.value_at(matrix + offset_of(i));
    }
    return sum;
  }

  // At random places, and at the last.
  void verify(const char* who, const std::function<void(int)>& queue, int columns,
              const std::function<double(int, int)>& expected) {
    const size_t size = product_.gives_floats() ? sizeof(float) : sizeof(Half);
    const auto address = [&](int64_t place) { return static_cast<char*>(out_) + size * place; };
    const int64_t count = int64_t{rows_} * columns;
    std::vector<int64_t> places{count - 1};
    for (int i = 1; i < kCheckedResults; ++i) places.push_back(static_cast<int64_t>(random_at(1, i) % count));

    const uint32_t poison = ~0U;
    for (const int64_t place : places) rig_.transfer(address(place), &poison, size);
    queue(0);
    for (const int64_t place : places) {
      float got = 0;
      Half bits = 0;
      rig_.transfer(product_.gives_floats() ? static_cast<void*>(&got) : &bits, address(place), size);
      if (!product_.gives_floats()) got = rig_.widen(bits);
      const int row = static_cast<int>(place / columns);
      const int column = static_cast<int>(place % columns);
      const double wanted = expected(row, column);
      // A typical sum is sqrt(inputs) / 3, and bf16 rounds by one part in 256.
      if (std::abs(got - wanted) <= 0.01 * std::abs(wanted) + 0.002 * std::sqrt(product_.inputs)) continue;
      fail(who, fmt::format("row {}, column {} is {} and should be {:.5g}", row, column, got, wanted));
    }
  }

  [[noreturn]] void fail(const char* who, std::string_view problem) const {
    throw std::runtime_error(fmt::format("{} on {} with {} rows: {}", who, product_.name, rows_, problem));
  }

  Rig& rig_;
  const Product& product_;
  int rows_;
  gpu::Rows in_;
  void* out_;
};

}  // namespace

void time_products(Rig& rig, const Shape& shape, Range row_counts) {
  const Product products[] = {
      {"qkv", (shape.heads + 2 * shape.kv_heads) * shape.head_size, shape.width, kPlain},
      {"o", shape.width, shape.heads * shape.head_size, kResidual},
      {"gate_up", 2 * shape.mlp_width, shape.width, kGated},
      {"down", shape.width, shape.mlp_width, kResidual},
      {"logits", round_up(shape.vocabulary, kPanel), shape.width, kLogits},
  };
  for (const Product& product : products) {
    const int bound = std::min(row_counts.end - 1, product.gives_floats() ? kMostLogitRows : row_counts.end);
    void* out = rig.allocate<float>(size_t{1} * bound * product.channels);
    for (const int rows : kRowCounts) {
      if (rows < row_counts.begin || rows > bound) continue;
      Trial trial(rig, product, rows, out);
      const auto [kernel, ours] = trial.fastest();
      const double theirs = rig.yardstick() != nullptr ? trial.cublas_seconds(*rig.yardstick()) : 0;
      fmt::print(R"({{"name": "{}", "rows": {}, "channels": {}, "inputs": {}, )"
                 R"("kernel": "{}", "seconds": {:.4g}, "cublas_seconds": {:.4g}}})"
                 "\n",
                 product.name, rows, product.channels, product.inputs, kernel, ours, theirs);
    }
  }
}

}  // namespace tenon::bench

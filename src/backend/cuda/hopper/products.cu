// Lists Hopper's products for an op, describes their operands to the copy engine, and launches them.

#include <algorithm>

#include "backend/cuda/hopper/product_kernels.cuh"
#include "backend/cuda/hopper/tensor_maps.cuh"

namespace tenon::gpu::hopper {
namespace {

// One way to launch a kernel.
struct Arrangement {
  int groups = kTiledGroups;
  int together = 1;  // the blocks that share a multiprocessor
  int cluster = 1;   // those that share rows
};

constexpr int kMostArrangements = 4;
constexpr Arrangement kSplitArrangements[kMostArrangements] = {{1, 2}, {1, 4}, {2, 1}, {2, 2}};
constexpr Arrangement kTiledArrangements[] = {{.cluster = 1}, {.cluster = 2}};

// With fewer, the copy engine would idle while the tensor cores work.
constexpr int kLeastStages = 3;

ProductFamily family_for(const Linear& op) {
  if (op.fp8.scales != nullptr) return fp8_products();
  return op.weight.codes.code == Code::kPlain ? half_products() : decoded_products();
}

// A kernel and an arrangement, for one op.
class Launch {
 public:
  Launch(const Linear& op, int variant)
      : family_(family_for(op)),
        kernel_(family_.kernels[(variant - kFirstVariant) / kMostArrangements]),
        arrangement_(arrangements_of(kernel_)[(variant - kFirstVariant) % kMostArrangements]),
        p_{.op = op} {
    const Matrix& matrix = op.weight;
    p_.panels = arrangement_.groups * kGroupWarps;
    p_.cluster = arrangement_.cluster;
    p_.steps = tiles_of(matrix.blocks(), family_.blocks);
    p_.segment_steps = matrix.segment_blocks() / family_.blocks;
    p_.code_bytes = 2 * family_.blocks * matrix.codes.block_halves();
    p_.step_groups = std::max(1, kPairDepth / matrix.codes.group);
    p_.header_bytes = 2 * p_.step_groups * matrix.codes.planes * kTile;
    const int bytes =
        family_.row_lines * kernel_.rows * kLineBytes + p_.panels * (p_.code_bytes + p_.header_bytes);
    p_.stage_bytes = tiles_of(bytes, kSwizzleSpan) * kSwizzleSpan;
    const int room = shared_bytes_of_each(arrangement_.together) - kBytesBeforeLines - outputs_bytes();
    p_.stages = std::min(room / p_.stage_bytes, kMostStages);
    // Weights that are read once would only push the activations and the KV cache out of the L2 cache.
    if (row_tiles() == 1) p_.policy = ptx::kEvictFirst;
  }

  static std::span<const Arrangement> arrangements_of(const ProductKernel& kernel) {
    return kernel.tiled ? std::span<const Arrangement>(kTiledArrangements) : kSplitArrangements;
  }

  bool is_possible() const {
    return p_.stages >= kLeastStages &&
           (kernel_.tiled ? has_tiled_epilogue(p_.op) : p_.op.experts.count == 0);
  }

  Status enqueue(const Queue& queue) {
    const Linear& op = p_.op;
    Status status = first_failure({describe_weights(queue.target), describe_inputs(queue.target),
                                   kernel_.tiled ? describe_outputs(queue.target) : kSuccess});
    if (status == kSuccess && kernel_.tiled && op.fills_fp8) status = enqueue_fp8_rows(queue, op);
    if (status != kSuccess) return status;

    const auto kernel = kernel_.for_type[static_cast<int>(op.type)];
    const int across = tiles_of(op.weight.channels, p_.panels * kTile * p_.cluster);
    const int ring_bytes = p_.stages * p_.stage_bytes;
    if (kernel_.tiled) {
      const int clusters = clamped(queue.target.multiprocessors / p_.cluster, 1, row_tiles() * across);
      return launch(queue, kernel, dim3(clusters * p_.cluster), (kTiledGroups + 1) * kGroupThreads,
                    kBytesBeforeLines + outputs_bytes() + ring_bytes, p_, p_.cluster);
    }
    const int sums_bytes = 4 * kernel_.rows * sums_stride(p_.panels);
    return launch(queue, kernel, dim3(kSumSegments, row_tiles(), across), (p_.panels + 1) * kWarp,
                  kBytesBeforeLines + std::max(ring_bytes, sums_bytes), p_, kSumSegments);
  }

 private:
  int row_tiles() const { return product::most_row_tiles(p_.op, kernel_.rows); }
  int outputs_bytes() const { return kernel_.tiled ? kTiledGroups * kernel_.rows * output_bytes(p_.op) : 0; }

  Status describe_weights(const Target& target) {
    const Matrix& matrix = p_.op.weight;
    const int64_t panel_halves = matrix.panel_offset(1);
    const Dimension panels{int64_t{std::max(1, p_.op.experts.count)} * (matrix.channels / kTile), p_.panels,
                           2 * panel_halves};
    if (matrix.codes.code == Code::kPlain) {
      return describe(target, p_.weights, matrix.data, true,
                      {{kDepth, kDepth, 2}, {panel_halves / kDepth, kTile, kLineBytes}, panels});
    }
    // A box has at most 256 elements, so codes go eight bytes to one.
    return first_failure(
        {describe(target, p_.weights, matrix.data, false,
                  {{matrix.header_offset(0) / 4, p_.code_bytes / 8, 8}, panels}),
         describe(target, p_.headers, matrix.data, false, {{panel_halves, p_.header_bytes / 2, 2}, panels})});
  }

  Status describe_inputs(const Target& target) {
    const Linear& op = p_.op;
    const bool fp8 = op.fp8.scales != nullptr;
    return describe_rows(target, p_.in, fp8 ? op.fp8.codes : op.in,
                         fp8 ? Fp8Rows::halves(op.weight.inputs) : op.weight.inputs, op.rows, kDepth,
                         kernel_.rows / p_.cluster);
  }

  Status describe_outputs(const Target& target) {
    const Linear& op = p_.op;
    const auto as_outputs = [&](CUtensorMap& map, Rows rows) {
      return describe_rows(target, map, rows, op.weight.channels / (op.gated ? 2 : 1), op.rows,
                           output_bytes(op) / 2, kernel_.rows);
    };
    return first_failure({as_outputs(p_.out, op.out),
                          op.residual.data != nullptr ? as_outputs(p_.residual, op.residual) : kSuccess});
  }

  ProductFamily family_;
  const ProductKernel& kernel_;
  Arrangement arrangement_;
  Product p_;
};

// The rows for which a kernel is worth timing. The largest split one also serves what tiles cannot finish.
Variant range_of(const ProductKernel& kernel, const Linear& op) {
  Variant variant{.wgmma = true, .least_rows = kernel.rows > 8 ? kernel.rows / 2 + 1 : 1};
  if (kernel.tiled || (kernel.rows == 128 && !has_tiled_epilogue(op))) return variant;
  variant.most_rows = kernel.rows < 64 ? kernel.rows : 4 * kernel.rows;
  return variant;
}

}  // namespace

Status prepare_products() {
  Status status = kSuccess;
  for (const ProductFamily& family : {half_products(), decoded_products(), fp8_products()}) {
    for (const ProductKernel& kernel : family.kernels) {
      for (const auto typed : kernel.for_type)
        status = first_failure({status, load_kernel(typed, shared_bytes_of_each(1))});
    }
  }
  return status;
}

void add_variants(Variants& variants, const Linear& op) {
  // A step's headers must be whole groups.
  if (!op.weight.scales_whole_pairs() && kPairDepth % op.weight.codes.group != 0) return;
  int first = kFirstVariant;
  for (const ProductKernel& kernel : family_for(op).kernels) {
    Variant variant = range_of(kernel, op);
    variant.id = first;
    for (const auto [groups, together, cluster] : Launch::arrangements_of(kernel)) {
      if (Launch(op, variant.id).is_possible()) {
        const char* format = !kernel.tiled  ? "wgmma %dx%d, split, %d per SM"
                             : cluster == 1 ? "wgmma %dx%d, persistent"
                                            : "wgmma %dx%d, persistent, multicast";
        add_variant(variants, variant, format, kernel.rows, groups * kGroupChannels, together);
      }
      ++variant.id;
    }
    first += kMostArrangements;
  }
}

Status enqueue(const Queue& queue, const Linear& operands) {
  Linear op = operands;
  // The copy engine takes only consecutive rows.
  if (op.experts.sources != nullptr) {
    const Pick gather{op.in, op.weight.inputs, op.experts.sources, 1, op.rows, 1, op.experts.gathered};
    if (const Status status = gpu::enqueue(queue, gather); status != kSuccess) return status;
    op.in = gather.out;
  }
  // Adapters take the sums of a product whose variant was chosen with its epilogue, and tiles cannot give
  // those.
  if (!Launch(op, op.variant).is_possible()) {
    Variants others;
    add_variants(others, op);
    const auto has_fewer_rows = [](const Variant& a, const Variant& b) { return a.most_rows < b.most_rows; };
    op.variant = std::max_element(others.begin(), others.end(), has_fewer_rows)->id;
  }
  return Launch(op, op.variant).enqueue(queue);
}

}  // namespace tenon::gpu::hopper

#include "backend/adapter_slots.h"

#include <algorithm>
#include <cstring>
#include "base/error.h"

namespace tenon {

namespace {

static_assert(AdapterParts::kGroup == kGateGroup);

// It suits every device.
constexpr size_t kAlignment = 256;

constexpr std::string_view kWeightEnding = ".weight";

// Null if the op cannot be adapted.
const Weight* weight_of(const Program& program, int index) {
  if (index < program.body_begin || index >= program.draft_begin) return nullptr;
  const Weight* weight = nullptr;
  TensorId out = kNone;
  if (const auto* linear = std::get_if<op::Linear>(&program.ops[index])) {
    weight = &program.weights[linear->weight];
    out = linear->out;
  } else if (const auto* embed = std::get_if<op::Embed>(&program.ops[index])) {
    weight = embed->key != op::Embed::Key::kListed ? &program.weights[embed->table] : nullptr;
    out = embed->out;
  }
  if (weight == nullptr || weight->in_draft_head) return nullptr;
  const auto is_layer = [](const WeightSlice& slice) {
    return slice.tensor.shape.size() == 2 && slice.tensor.name.ends_with(kWeightEnding);
  };
  const Rows rows = program.tensors[out].rows;
  const bool has_sequences = rows == Rows::kTokens || rows == Rows::kLogits || rows == Rows::kWithMedia;
  return has_sequences && std::ranges::all_of(weight->slices, is_layer) ? weight : nullptr;
}

bool is_table(const Program& program, int op) { return std::holds_alternative<op::Embed>(program.ops[op]); }

// Neighbouring slices of one layer are one part.
bool begins_part(const Weight& weight, size_t slice) {
  return slice == 0 || weight.slices[slice].tensor.name != weight.slices[slice - 1].tensor.name;
}

AdapterParts parts_of(const Weight& weight) {
  AdapterParts parts;
  int channel = 0;
  for (size_t slice = 0; slice < weight.slices.size(); channel += weight.slices[slice++].channels.size()) {
    if (!begins_part(weight, slice)) continue;
    TENON_ASSERT(parts.count < AdapterParts::kMost);
    if (parts.count++ > 0) parts.begins[parts.count - 2] = channel;
  }
  parts.alternate = weight.gated && parts.count > 1;
  return parts;
}

// The rows of the checkpoint's tensors that the weight's channels are; kNone for padding.
std::vector<int> stored_rows(const Weight& weight) {
  std::vector<int> rows(weight.padded_channels(), kNone);
  int next = 0;
  for (int index = 0; const WeightSlice& slice : weight.slices) {
    for (int i = 0; i < slice.channels.size(); ++i) {
      const int channel =
          weight.gated ? i / kGateGroup * kPanel + index * kGateGroup + i % kGateGroup : next++;
      rows[channel] = (slice.channels.begin + i) * slice.step + slice.phase;
    }
    ++index;
  }
  return rows;
}

// Places a slot's matrices one after another.
class SlotCursor {
 public:
  SlotCursor(const Program& program, DType type)
      : type_(type), end_(round_up(sizeof(AdapterEntry) * program.ops.size(), kAlignment)) {}

  // Returns `down` and `up`, without their rows.
  std::pair<SlotMatrix, SlotMatrix> place(const Weight& weight, bool of_table, AdapterEntry& entry) {
    const SlotMatrix down =
        of_table ? next(weight.channels(), entry.rank) : next(entry.channels_before(), weight.inputs);
    const SlotMatrix up = next(of_table ? weight.inputs : weight.channels(), entry.rank);
    entry.down = static_cast<int64_t>(down.offset);
    entry.up = static_cast<int64_t>(up.offset);
    return {down, up};
  }

  size_t end() const { return end_; }

 private:
  SlotMatrix next(int channels, int inputs) {
    const SlotMatrix matrix{end_, round_up(channels, kPanel), inputs};
    end_ += round_up(size_of(type_) * matrix.channels * round_up(inputs, kRankGroup), kAlignment);
    return matrix;
  }

  DType type_;
  size_t end_;
};

}  // namespace

std::vector<AdaptableLayer> adaptable_layers(const Program& program, int op) {
  const Weight* weight = weight_of(program, op);
  std::vector<AdaptableLayer> layers;
  for (size_t index = 0; weight != nullptr && index < weight->slices.size(); ++index) {
    if (!begins_part(*weight, index)) continue;
    const WeightSlice& slice = weight->slices[index];
    const StoredTensor& tensor = slice.tensor;
    const auto channels = static_cast<int>(slice.transposed ? tensor.shape.back() : tensor.shape.front());
    const std::string name = tensor.name.substr(0, tensor.name.size() - kWeightEnding.size());
    if (is_table(program, op)) {
      layers.push_back({name, tensor, channels, weight->inputs, true});
    } else {
      // A reranker computes only its labels' rows of the head.
      const bool is_head = weight->role == Weight::Role::kVocabulary ||
                           (op >= program.head_begin && weight->channels() < channels);
      layers.push_back(
          {is_head ? std::string(AdaptableLayer::kHead) : name, tensor, weight->inputs, channels});
    }
  }
  return layers;
}

void add_adaptable_layers(const Program& program, std::map<std::string, AdaptableLayer>& layers) {
  for (int op = 0; op < std::ssize(program.ops); ++op) {
    for (const AdaptableLayer& layer : adaptable_layers(program, op)) layers.try_emplace(layer.name, layer);
  }
}

void lay_out_adapters(const Program& program, RankLayout& layout) {
  if (layout.bounds.adapter_slots == 0) return;
  layout.adapted.resize(program.ops.size());
  SlotCursor cursor(program, layout.bounds.weight_type);
  for (int op = 0; op < std::ssize(program.ops); ++op) {
    const Weight* weight = weight_of(program, op);
    if (weight == nullptr) continue;
    const AdapterParts parts = layout.adapted[op].parts = parts_of(*weight);
    AdapterEntry largest{.rank = layout.bounds.adapter_rank, .parts = (1U << parts.count) - 1};
    cursor.place(*weight, is_table(program, op), largest);
    layout.slot_bytes = cursor.end();
  }
}

std::vector<AdapterEntry> fill_slot(const Program& program, const RankLayout& layout,
                                    const AdapterWeights& weights, int input_group,
                                    const std::function<void(const SlotMatrix&)>& store) {
  if (layout.slot_bytes == 0) return {};
  const size_t element = size_of(layout.bounds.weight_type);
  std::vector<std::byte> staging;
  // `row_of` gives each channel's values, and zeros follow them.
  const auto put = [&](SlotMatrix matrix, const auto& row_of) {
    matrix.inputs = round_up(matrix.inputs, input_group);
    staging.assign(element * matrix.channels * matrix.inputs, std::byte{0});
    for (int channel = 0; channel < matrix.channels; ++channel)
      std::ranges::copy(row_of(channel), &staging[element * matrix.inputs * channel]);
    matrix.rows = staging;
    store(matrix);
  };
  const auto row_in = [&](const std::vector<std::byte>& matrix, int width, int row) {
    const size_t bytes = element * width;
    const bool exists = row != kNone && bytes * row < matrix.size();
    return exists ? std::span(matrix).subspan(bytes * row, bytes) : std::span<const std::byte>();
  };

  const AdapterWeights::Factors none;
  std::vector<AdapterEntry> entries(program.ops.size());
  SlotCursor cursor(program, layout.bounds.weight_type);
  for (int op = 0; op < std::ssize(program.ops); ++op) {
    AdapterEntry& entry = entries[op];
    std::vector<const AdapterWeights::Factors*> of_part;
    std::vector<const AdapterWeights::Factors*> stacked;
    for (const AdaptableLayer& layer : adaptable_layers(program, op)) {
      const auto found = weights.layers.find(layer.name);
      if (found != weights.layers.end()) {
        entry.parts |= 1U << of_part.size();
        entry.rank = std::max(entry.rank, round_up(stacked.emplace_back(&found->second)->rank, kRankGroup));
      }
      of_part.push_back(found != weights.layers.end() ? &found->second : &none);
    }
    if (stacked.empty()) continue;

    const Weight& weight = *weight_of(program, op);
    const std::vector<int> rows = stored_rows(weight);
    const auto [down, up] = cursor.place(weight, is_table(program, op), entry);
    TENON_ASSERT(entry.rank <= layout.bounds.adapter_rank && cursor.end() <= layout.slot_bytes);
    if (is_table(program, op)) {
      const AdapterWeights::Factors& own = *stacked.front();
      put(down, [&](int channel) { return row_in(own.down, own.rank, rows[channel]); });
      put(up, [&](int channel) { return row_in(own.up, own.rank, channel); });
      continue;
    }
    stacked.push_back(&none);
    put(down, [&](int channel) {
      return row_in(stacked[channel / entry.rank]->down, weight.inputs, channel % entry.rank);
    });
    put(up, [&](int channel) {
      const AdapterWeights::Factors& own = *of_part[layout.adapted[op].parts.of(channel)];
      return row_in(own.up, own.rank, rows[channel]);
    });
  }
  return entries;
}

}  // namespace tenon

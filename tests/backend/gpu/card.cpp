#include "card.h"

#include <fmt/core.h>

namespace tenon::gpu::test {
namespace {

constexpr int kGuardRows = 2;

int halves_in(DType type) { return static_cast<int>(size_of(type) / sizeof(Half)); }

}  // namespace

Card::Card(DType type) : type_(type), timed_out_(runtime(), sizeof(int)) {
  *timed_out() = 0;
  runtime().prepare(0);
  stream_ = runtime().create_stream(0, false);
  runtime().launch_early(stream_, true);
  check(runtime());
}

Card::~Card() {
  for (void* memory : memory_) runtime().release(0, memory);
  runtime().destroy(stream_);
}

void* Card::put(const void* from, size_t bytes) {
  if (bytes == 0) return nullptr;
  void* memory = runtime().allocate(0, bytes);
  if (memory == nullptr) throw std::runtime_error(fmt::format("the GPU has no room for {} bytes", bytes));
  transfer(memory_.emplace_back(memory), from, bytes);
  return memory;
}

void Card::transfer(void* to, const void* from, size_t bytes) {
  runtime().transfer(stream_, to, from, bytes);
  finish();
}

void Card::finish() {
  runtime().synchronize(stream_);
  check(runtime());
  if (*timed_out() != 0) throw std::runtime_error("a kernel gave up a wait");
}

void for_random_cases(int count, const std::function<void(Card& card, Dice& dice)>& check) {
  const std::vector<DType> types = half_types();
  for (int index = 0; index < count * effort() && !::testing::Test::HasFailure(); ++index) {
    Card card(types[index % types.size()]);
    SCOPED_TRACE(fmt::format("case {}, in {}", index, name_of(card.dtype())));
    // Each kind of card gets cases of its own.
    Dice dice(random_at(runtime().facts(0).capability, index));
    check(card, dice);
  }
}

Bounded Bounded::operator+(const Bounded& other) const {
  return Bounded{value + other.value, error + other.error}.rounded_to(DType::kF32);
}

Bounded Bounded::operator*(const Bounded& other) const {
  return Bounded{value * other.value, error * other.magnitude() + other.error * std::abs(value)}.rounded_to(
      DType::kF32);
}

Bounded Bounded::rounded_to(DType type) const {
  // Below this, the steps between a type's numbers grow no finer.
  const double least_normal = type == DType::kF16 ? 0x1p-14 : 0x1p-126;
  return {value, error + std::ldexp(unit_of(type), std::ilogb(std::max(magnitude(), least_normal)))};
}

Dot dot(const std::vector<double>& left, const std::vector<double>& right) {
  Dot sum;
  for (size_t i = 0; i < left.size(); ++i) {
    sum.value += left[i] * right[i];
    sum.magnitude += std::abs(left[i] * right[i]);
  }
  return sum;
}

Sheet::Sheet(Card& card, DType type, int rows, int width, int padded_to, bool dense)
    : card_(&card),
      type_(type),
      rows_(rows),
      width_(width),
      padded_width_(round_up(width, padded_to)),
      stride_(padded_width_ + (dense ? 0 : padded_to)),
      host_(index_of(rows + kGuardRows, 0), kPoison) {}

Sheet Sheet::random(Card& card, int rows, int width, Dice& dice, float reach) {
  Sheet sheet(card, card.dtype(), rows, width);
  sheet.randomize(dice, reach);
  return sheet;
}

Sheet Sheet::random_floats(Card& card, int rows, int width, Dice& dice, float reach) {
  Sheet sheet(card, DType::kF32, rows, width);
  sheet.randomize(dice, reach);
  return sheet;
}

void Sheet::randomize(Dice& dice, float reach) {
  for (int row = 0; row < rows_; ++row) {
    for (int column = 0; column < width_; ++column) set(row, column, dice.real(-reach, reach));
  }
}

size_t Sheet::index_of(int row, int column) const {
  return (static_cast<size_t>(row + kGuardRows) * stride_ + column) * halves_in(type_);
}

double Sheet::at(int row, int column) const {
  return load_element(type_, reinterpret_cast<const std::byte*>(&host_[index_of(row, column)]), 0);
}

void Sheet::set(int row, int column, float value) {
  store_element(type_, reinterpret_cast<std::byte*>(&host_[index_of(row, column)]), 0, value);
}

std::vector<double> Sheet::values(int row, Range columns) const {
  std::vector<double> values(columns.size());
  for (int i = 0; i < columns.size(); ++i) values[i] = at(row, columns.begin + i);
  return values;
}

std::vector<Half> Sheet::bits(int row, Range columns) const {
  return {host_.data() + index_of(row, columns.begin), host_.data() + index_of(row, columns.end)};
}

bool Sheet::is_poison(int row, Range columns) const {
  return std::ranges::all_of(bits(row, columns), [](Half half) { return half == kPoison; });
}

Rows Sheet::halves() {
  device_ = card_->put(host_);
  return {device_ + index_of(0, 0), stride_};
}

FloatRows Sheet::floats() { return {reinterpret_cast<float*>(halves().data), stride_}; }

void Sheet::fetch() {
  card_->get(host_, device_);
  for (int row = -kGuardRows; row < rows_ + kGuardRows; ++row) {
    ASSERT_TRUE(is_poison(row, {Range{0, rows_}.contains(row) ? padded_width_ : 0, stride_}))
        << "a guard was written in row " << row << " of " << rows_ << " x " << width_;
  }
}

::testing::AssertionResult Sheet::holds(int row, int column, Bounded expected) const {
  const auto [value, error] = expected.rounded_to(type_);
  const double found = at(row, column);
  if (std::abs(found - value) <= error) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << fmt::format("({}, {}) of {} x {} is {}, and should be {} within {}",
                                                      row, column, rows_, width_, found, value, error);
}

Matrix put_matrix(Card& card, const Sheet& channels) {
  Matrix matrix{.channels = round_up(channels.rows(), kTile), .inputs = channels.width()};
  std::vector<Half> packed(matrix.offset(matrix.channels, 0));
  for (int channel = 0; channel < channels.rows(); ++channel) {
    const std::vector<Half> bits = channels.bits(channel, {0, matrix.inputs});
    for (int input = 0; input < matrix.inputs; ++input) packed[matrix.offset(channel, input)] = bits[input];
  }
  matrix.data = card.put(packed);
  return matrix;
}

}  // namespace tenon::gpu::test

#include "checkpoint/quantized/column_cache.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "base/region.h"
#include "base/transpose.h"

namespace tenon {
namespace {

constexpr int64_t kMostReadBytes = 8192;  // past which the system call is a small part of a read's cost
constexpr int kPieceRows = 64;
constexpr size_t kCacheLine = 64;

Range band_around(const FileTensor& tensor, int column, int64_t band_bytes) {
  const int64_t bytes = std::min(kMostReadBytes, band_bytes / tensor.shape[0]);
  const int width = std::max(1, static_cast<int>(bytes / static_cast<int64_t>(tensor.element_bytes())));
  return (Range{0, width} + column / width * width) & Range{0, static_cast<int>(tensor.shape[1])};
}

}  // namespace

class ColumnCache::Band {
 public:
  Band(const FileTensor& tensor, Range columns)
      : tensor_(tensor),
        columns_(columns),
        rows_(static_cast<int>(tensor.shape[0])),
        element_(tensor.element_bytes()),
        data_(element_ * rows_ * columns.size()),
        pieces_(ceil_div(rows_, kPieceRows)) {}

  bool holds(const FileTensor& tensor, int column) const {
    return &tensor == &tensor_ && columns_.contains(column);
  }
  std::byte* column(int index) const { return data_.data() + element_ * rows_ * (index - columns_.begin); }

  // Takes pieces that no thread has, and then waits for the rest.
  void fill() {
    if (full_) return;
    for (size_t piece = next_++; piece < pieces_.size(); piece = next_++) complete(piece);
    for (size_t piece = 0; piece < pieces_.size(); ++piece) complete(piece);
    full_ = true;
  }

 private:
  struct Piece {
    std::mutex mutex;
    bool done = false;
  };

  void complete(size_t index) {
    const std::scoped_lock lock(pieces_[index].mutex);
    if (pieces_[index].done) return;
    const Range rows = (Range{0, kPieceRows} + static_cast<int>(index) * kPieceRows) & Range{0, rows_};
    const size_t bytes = element_ * columns_.size();
    // With a power of two between them, the rows would compete for one set of the processor's cache.
    const size_t stride = bytes + kCacheLine;
    std::vector<std::byte> read(stride * rows.size());
    for (int row = 0; row < rows.size(); ++row) {
      tensor_.read(tensor_.shape[1] * (rows.begin + row) + columns_.begin,
                   {read.data() + stride * row, bytes});
    }
    transposer(element_)({read.data(), stride}, rows.size(), columns_.size(),
                         {column(columns_.begin) + element_ * rows.begin, element_ * rows_});
    pieces_[index].done = true;
  }

  const FileTensor& tensor_;
  Range columns_;
  int rows_;
  size_t element_;
  Region data_;  // which goes back to the system, as the heap might not
  std::vector<Piece> pieces_;
  std::atomic<size_t> next_ = 0;
  std::atomic<bool> full_ = false;
};

std::shared_ptr<ColumnCache::Band> ColumnCache::band_with(const FileTensor& tensor, int column) {
  std::shared_ptr<Band> dropped;  // freed outside the lock
  const std::scoped_lock lock(mutex_);
  auto& [last, before] = recent_[std::this_thread::get_id()];
  if (last && last->holds(tensor, column)) return last;
  std::shared_ptr<Band> found;
  for (const auto& [thread, bands] : recent_) {
    for (const std::shared_ptr<Band>& band : bands) {
      if (band && band->holds(tensor, column)) found = band;
    }
  }
  if (!found) found = std::make_shared<Band>(tensor, band_around(tensor, column, band_bytes_));
  dropped = std::exchange(before, std::exchange(last, found));
  return found;
}

const std::byte* ColumnCache::Cursor::column(int index) {
  if (!band_ || !band_->holds(tensor_, index)) {
    band_ = cache_.band_with(tensor_, index);
    band_->fill();
  }
  return band_->column(index);
}

}  // namespace tenon

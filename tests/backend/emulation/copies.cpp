#include "copies.h"

#include "cluster.h"
#include "hopper.h"
#include "layouts.h"
#include "settings.h"

namespace tenon::emulation {
namespace {

constexpr size_t kBoxAlignment = 128;

AsyncCopies& own_copies() {
  Block& block = *running_warp->block;
  return block.copies[running.thread - block.threads.data()];
}

Box box_of(const Block& block, const CUtensorMap& map, uint32_t address, std::span<const int> corner) {
  check_map(map);
  Box box{decode(map)};
  if (corner.size() != box.map.rank) {
    die("a copy gives %zu coordinates for a map of %u dimensions", corner.size(), box.map.rank);
  }
  if (int64_t{corner[0]} * box.map.element_bytes % kPieceBytes != 0) {
    die("a box that begins at element %d of a row is misaligned in global memory", corner[0]);
  }
  std::ranges::copy(corner, box.corner.begin());
  box.offset = block.offset_of("a box", address, box.map.box_bytes(), kBoxAlignment);
  return box;
}

// The part of one row of a box that lies within the tensor.
struct Row {
  size_t offset;  // of the whole row in shared memory, before the swizzle
  size_t skipped;
  std::span<std::byte> global;
};

template <typename Visit>
void for_each_row(const Box& box, const Visit& visit) {
  const TensorMap& map = box.map;
  const int64_t first = std::max(box.corner[0], 0);
  const int64_t end = std::min(int64_t{box.corner[0]} + map.box[0], map.sizes[0]);
  if (first >= end) return;
  size_t offset = box.offset;
  for (int64_t z = box.corner[2]; z < int64_t{box.corner[2]} + map.box[2]; ++z) {
    for (int64_t y = box.corner[1]; y < int64_t{box.corner[1]} + map.box[1]; ++y, offset += map.row_bytes()) {
      if (y < 0 || y >= map.sizes[1] || z < 0 || z >= map.sizes[2]) continue;
      std::byte* from = map.data + first * map.strides[0] + y * map.strides[1] + z * map.strides[2];
      visit(Row{offset,
                static_cast<size_t>((first - box.corner[0]) * map.element_bytes),
                {from, static_cast<size_t>((end - first) * map.element_bytes)}});
    }
  }
}

// Calls copy(shared, global, bytes) for each piece within the tensor.
template <typename Copy>
void for_each_piece(const Block& block, const Box& box, const Copy& copy) {
  for_each_row(box, [&](const Row& row) {
    for (size_t done = 0; done < row.global.size(); done += kPieceBytes) {
      const auto address = static_cast<uint32_t>(kSharedBase + row.offset + row.skipped + done);
      unsigned char* shared = block.shared + (swizzle(address, box.map.span) - kSharedBase);
      const size_t rest = row.global.size() - done;
      // A constant size is much faster.
      rest >= kPieceBytes ? copy(shared, &row.global[done], kPieceBytes)
                          : copy(shared, &row.global[done], rest);
    }
  });
}

bool is_lost(const Box& box) {
  return box.map.rank == 2 && std::ranges::count(settings().lost_copies, box.map.box[1]) > 0;
}

void load_into(Block& block, const Box& box, uint32_t barrier_address) {
  Barrier& barrier = barrier_for_load(block, barrier_address);
  note_write(block, box.offset, box.map.box_bytes(),
             {"a load", running_warp->clock, {barrier.agent, barrier.phase + 1}, Proxy::kAsync});
  poison(block.shared + box.offset, box.map.box_bytes());
  if (is_lost(box)) {
    block.cluster->has_lost_copy = true;
  } else {
    add_load(barrier, box);
  }
}

}  // namespace

void begin_async_copy(void* to, const void* from, int bytes) {
  check_shared("cp.async", to);
  if (reinterpret_cast<uintptr_t>(from) % 16 != 0) die("the source of cp.async, %p, is misaligned", from);
  if (shared_offset(from) < running.shared_bytes) die("the source of cp.async is not in global memory");
  if (bytes < 0 || bytes > 16) die("cp.async of 16 bytes has a source of %d", bytes);
  Cluster& cluster = *running_warp->block->cluster;
  if (cluster.is_watched) note_write("cp.async", to, 16);
  if (cluster.is_ahead) cluster.early_reads.note(from, bytes);
  // The copy may begin at once, and end as late as its wait.
  poison(to, 16);
  AsyncCopies& copies = own_copies();
  copies.pending.push_back({to, from, bytes, copies.committed_groups});
}

void commit_async_copies() {
  AsyncCopies& copies = own_copies();
  copies.committed_groups = copies.pending.empty() ? 0 : copies.committed_groups + 1;
}

void land_async_copies(int pending_groups) {
  auto& [pending, committed_groups] = own_copies();
  const bool is_watched = running_warp->block->cluster->is_watched;
  auto copy = pending.begin();
  for (; copy != pending.end() && copy->group < committed_groups - pending_groups; ++copy) {
    if (is_watched) note_write("cp.async", copy->to, 16);
    cp_async(copy->to, copy->from, copy->bytes);
  }
  pending.erase(pending.begin(), copy);
}

void check_map(const CUtensorMap& map) {
  require_sm_90a("the copy engine");
  if (shared_offset(&map) < running.shared_bytes) die("a tensor map lies in shared memory");
  decode(map);
}

void begin_load(uint32_t to, const CUtensorMap& map, uint32_t barrier, std::span<const int> corner,
                unsigned blocks) {
  const Warp& warp = hopper_warp();
  Cluster& cluster = *warp.block->cluster;
  own_block(barrier);
  const Box box = box_of(own_block(to), map, to, corner);
  for_each_row(box, [&](const Row& row) {
    cluster.global_writes.check_fenced(warp, row.global.data(), row.global.size());
    if (cluster.is_ahead) cluster.early_reads.note(row.global.data(), row.global.size());
  });
  if (blocks == 0) load_into(*warp.block, box, barrier);
  for (int rank = 0; blocks >> rank != 0; ++rank) {
    if ((blocks >> rank & 1) != 0) load_into(reach_block(map_to_block(to, rank)), box, barrier);
  }
}

void land(Block& block, const Box& box) {
  std::memset(block.shared + box.offset, 0, box.map.box_bytes());
  for_each_piece(block, box,
                 [](void* shared, const void* global, size_t bytes) { std::memcpy(shared, global, bytes); });
}

void begin_store(const CUtensorMap& map, uint32_t from, std::span<const int> corner) {
  Warp& warp = hopper_warp();
  const Box box = box_of(own_block(from), map, from, corner);
  if (std::ranges::min(corner) < 0) die("a store begins before its tensor");
  check_kernel_ahead_has_ended("a store");
  warp.block->stores.push_back({box, running.thread, warp.clock});
  warp.tick();
}

void finish_stores() {
  Warp& warp = hopper_warp();
  Block& block = *warp.block;
  const auto is_own = [](const Store& store) { return store.thread == running.thread; };
  for (const Store& store : block.stores) {
    if (!is_own(store)) continue;
    // In the role that only barriers make known.
    note_read(block, store.box.offset, store.box.map.box_bytes(),
              {"a store", store.after, warp.now(kWrites), Proxy::kAsync});
    for_each_piece(block, store.box, [](const void* shared, void* global, size_t bytes) {
      std::memcpy(global, shared, bytes);
    });
  }
  std::erase_if(block.stores, is_own);
}

void EarlyReads::note(const void* from, size_t bytes) {
  if (bytes > 0) bytes_ += sources_.emplace_back(static_cast<const char*>(from), bytes);
}

void EarlyReads::check_and_forget() {
  std::string_view before = bytes_;
  for (const std::string_view source : sources_) {
    if (!before.starts_with(source)) {
      die("a copy before wait_for_prerequisites read %p, which a kernel ahead then wrote",
          static_cast<const void*>(source.begin()));
    }
    before.remove_prefix(source.size());
  }
  sources_.clear();
  bytes_.clear();
}

}  // namespace tenon::emulation

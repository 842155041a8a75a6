#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// The emulated machine is set by these variables, which the first CUDA call reads. Numbers are decimal. A
// list has one entry for each device, with commas between; its last entry stands for the remaining devices.
//
//   TENON_EMULATED_DEVICES          how many devices there are (4)
//   TENON_EMULATED_MEMORY           list: bytes of each (1073741824). Memory is committed only when written.
//                                   As on a GPU, it is handed out in pages of 2 MiB, which small allocations
//                                   share.
//   TENON_EMULATED_HELD             list: bytes that another process holds (0)
//   TENON_EMULATED_MULTIPROCESSORS  what each device reports (8)
//   TENON_EMULATED_CAPABILITY       for the sm_90 build alone: 89 or 120, to be that card (90). Neither has
//                                   wgmma or the copy engine, and 89 has no clusters or early launches.
//   TENON_EMULATED_PEER_ACCESS      0 for none (1). Read again by each cudaDeviceCanAccessPeer, which with 0
//                                   also takes back the access that it was asked about.
//   TENON_EMULATED_DRIVER           missing; old (than the runtime); or broken (unlike its kernel module)
//   TENON_EMULATED_FAULT_AFTER      this many kernels run, those of graphs included. The next one faults, and
//                                   from then on every call fails with an illegal memory access.
//   TENON_EMULATED_WRONG_WGMMA      N,N,...: the products of wgmma with that many columns are 1/32 too large
//   TENON_EMULATED_LOST_COPIES      N,N,...: loads of two dimensions whose box has that many rows never end
//   TENON_EMULATED_SEED             of the order of streams, blocks, warps and lanes, and of the times
//   between
//                                   events (1)
//   TENON_EMULATED_LOG              a file to which these lines are appended as things happen:
//                                     allocate DEVICE BYTES     release DEVICE BYTES
//                                     allocate_pinned BYTES     release_pinned BYTES
//                                     launch DEVICE OPERANDS    a kernel is queued, outside any capture
//                                     captured DEVICE OPERANDS  or inside one
//                                     early_launch DEVICE OPERANDS   follows either, if it may start early
//                                     capture DEVICE NODES      a capture ends
//                                     graph_launch DEVICE NODES
//                                     transfer DEVICE BYTES     synchronize DEVICE (a stream or an event)
//   CUDA_VISIBLE_DEVICES            numbers, as CUDA reads them. The lists and the log count all devices.
namespace tenon::emulation {

struct DeviceSettings {
  int number = 0;  // among all devices, visible or not
  size_t total_bytes = 0;
  size_t held_bytes = 0;
};

enum class Driver : uint8_t { kWorking, kMissing, kOld, kBroken };

struct Settings {
  std::vector<DeviceSettings> devices;  // those that are visible
  int multiprocessors = 0;
  int capability = 0;
  Driver driver = Driver::kWorking;
  std::optional<uint64_t> fault_after;
  std::vector<uint64_t> wrong_wgmma;
  std::vector<uint64_t> lost_copies;
  uint64_t seed = 0;
};

const Settings& settings();
bool peer_access_is_possible();

void log(const char* event, size_t bytes);
void log(const char* event, int device, const std::string& detail = {});

}  // namespace tenon::emulation

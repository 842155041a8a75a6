// The API's calls for errors, devices and memory.

#include "machine.h"

#include <cstdio>
#include <mutex>
#include <utility>

namespace tenon::emulation {
namespace {

thread_local int chosen_device = 0;
thread_local cudaError_t last_error = cudaSuccess;

void require_device(const Machine& machine, int device) {
  require(device >= 0 && device < std::ssize(machine.devices), cudaErrorInvalidDevice);
}

cudaError_t allocate(void** memory, int owner, size_t bytes) {
  return call([&](Machine& machine) {
    machine.scheduler.require_no_capture();
    *memory = machine.memory.allocate(owner, bytes);
  });
}

cudaError_t release(void* memory, bool is_pinned) {
  return call([&](Machine& machine) {
    if (memory == nullptr) return;
    const std::optional<int> owner = machine.memory.owner_of_allocation(memory);
    require(owner && (*owner == Memory::kPinned) == is_pinned, cudaErrorInvalidValue);
    // It does not wait for peers that read a device's memory.
    machine.scheduler.synchronize(*owner);
    machine.memory.release(memory);
  });
}

}  // namespace

Machine::Machine() : devices(settings().devices.size()) {
  for (size_t i = 0; i < devices.size(); ++i) {
    devices[i].reaches.resize(devices.size());
    devices[i].reaches[i] = true;
  }
  explain_faults();
}

int current_device() { return chosen_device; }

cudaError_t call(const std::function<void(Machine&)>& body) {
  static std::mutex mutex;
  // Never destroyed: other static objects may call CUDA as they are.
  static Machine* machine = nullptr;
  const std::scoped_lock lock(mutex);
  try {
    require(settings().driver != Driver::kBroken, cudaErrorSystemDriverMismatch);
    require(settings().driver == Driver::kWorking, cudaErrorInsufficientDriver);
    require(!settings().devices.empty(), cudaErrorNoDevice);
    if (machine == nullptr) machine = new Machine;
    require(!machine->has_faulted, cudaErrorIllegalAddress);
    body(*machine);
    return cudaSuccess;
  } catch (const Refusal& refusal) {
    return last_error = refusal.error;
  }
}

}  // namespace tenon::emulation

using namespace tenon::emulation;

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char* cudaGetErrorString(cudaError_t error) {
  static constexpr std::pair<cudaError_t, const char*> kTexts[] = {
      {cudaSuccess, "no error"},
      {cudaErrorInvalidValue, "invalid argument"},
      {cudaErrorMemoryAllocation, "out of memory"},
      {cudaErrorInvalidConfiguration, "invalid configuration argument"},
      {cudaErrorInsufficientDriver, "CUDA driver version is insufficient for CUDA runtime version"},
      {cudaErrorNoDevice, "no CUDA-capable device is detected"},
      {cudaErrorInvalidDevice, "invalid device ordinal"},
      {cudaErrorPeerAccessUnsupported, "peer access is not supported between these two devices"},
      {cudaErrorInvalidResourceHandle, "invalid resource handle, or one of another device"},
      {cudaErrorIllegalState, "the stream is already, or is not, capturing"},
      {cudaErrorNotReady, "device not ready"},
      {cudaErrorNotSupported, "operation not supported"},
      {cudaErrorInvalidClusterSize, "invalid cluster size"},
      {cudaErrorIllegalAddress, "an illegal memory access was encountered"},
      {cudaErrorPeerAccessAlreadyEnabled, "peer access is already enabled"},
      {cudaErrorSystemDriverMismatch, "system has unsupported display driver / cuda driver combination"},
      {cudaErrorStreamCaptureUnsupported, "not permitted during a capture"},
      {cudaErrorStreamCaptureInvalidated, "an earlier error spoiled the capture"},
      {cudaErrorStreamCaptureMerge, "two captures would be merged"},
      {cudaErrorStreamCaptureUnmatched, "the capture began in another stream"},
      {cudaErrorStreamCaptureUnjoined, "the capture has work that its first stream does not wait for"},
      {cudaErrorStreamCaptureIsolation, "a capturing stream waits for an event from outside the capture"},
      {cudaErrorCapturedEvent, "the event was last recorded in a capture"},
      {cudaErrorStreamCaptureWrongThread, "the capture began in another thread"}};
  for (const auto& [known, text] : kTexts) {
    if (known == error) return text;
  }
  return "unknown error";
}

cudaError_t cudaDriverGetVersion(int* version) {
  const Driver driver = settings().driver;
  *version = driver == Driver::kMissing ? 0 : driver == Driver::kOld ? 10020 : CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  return call([&](Machine& machine) { *count = static_cast<int>(machine.devices.size()); });
}

cudaError_t cudaSetDevice(int device) {
  return call([&](Machine& machine) {
    require_device(machine, device);
    chosen_device = device;
  });
}

cudaError_t cudaGetDevice(int* device) {
  return call([&](Machine&) { *device = chosen_device; });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return call([&](Machine& machine) {
    require_device(machine, device);
    *properties = {.totalGlobalMem = settings().devices[device].total_bytes,
                   .sharedMemPerBlock = kDefaultSharedBytes,
                   .sharedMemPerBlockOptin = most_shared_bytes(),
                   .major = capability() / 10,
                   .minor = capability() % 10,
                   .multiProcessorCount = settings().multiprocessors};
    std::snprintf(properties->name, sizeof properties->name, "Emulated sm_%d", capability());
  });
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return call([&](Machine& machine) {
    require_device(machine, device);
    require_device(machine, peer);
    *can = device != peer && peer_access_is_possible();
    if (device != peer && *can == 0) machine.devices[device].reaches[peer] = false;
  });
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  return call([&](Machine& machine) {
    require_device(machine, peer);
    require(flags == 0, cudaErrorInvalidValue);
    require(peer != chosen_device, cudaErrorInvalidDevice);
    require(peer_access_is_possible(), cudaErrorPeerAccessUnsupported);
    require(!machine.devices[chosen_device].reaches[peer], cudaErrorPeerAccessAlreadyEnabled);
    machine.devices[chosen_device].reaches[peer] = true;
  });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return call([&](Machine&) {
    if (least != nullptr) *least = 0;
    if (greatest != nullptr) *greatest = -5;
  });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return call([&](Machine& machine) {
    *free = machine.memory.free_bytes(chosen_device);
    *total = settings().devices[chosen_device].total_bytes;
  });
}

cudaError_t cudaMalloc(void** memory, size_t bytes) { return allocate(memory, chosen_device, bytes); }

cudaError_t cudaFree(void* memory) { return release(memory, false); }

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  return allocate(memory, Memory::kPinned, bytes);
}

cudaError_t cudaFreeHost(void* memory) { return release(memory, true); }

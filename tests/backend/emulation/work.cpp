// The API's calls for streams, events, graphs, copies and kernels.

#include <string>

#include "machine.h"

namespace tenon::emulation {
namespace {

size_t shared_limit(const Machine& machine, const void* kernel) {
  const auto& limits = machine.devices[current_device()].shared_limits;
  return limits.contains(kernel) ? limits.at(kernel) : kDefaultSharedBytes;
}

bool is_within(dim3 size, dim3 most) {
  return size.x > 0 && size.y > 0 && size.z > 0 && size.x <= most.x && size.y <= most.y && size.z <= most.z;
}

void configure(Kernel& kernel, const cudaLaunchConfig_t& config) {
  kernel.grid = config.gridDim;
  kernel.block = config.blockDim;
  kernel.shared_bytes = config.dynamicSmemBytes;
  for (const auto& [id, pad, value] : std::span(config.attrs, config.numAttrs)) {
    if (id == cudaLaunchAttributeClusterDimension) {
      kernel.cluster = dim3(value.clusterDim.x, value.clusterDim.y, value.clusterDim.z);
    } else if (id == cudaLaunchAttributeProgrammaticStreamSerialization) {
      kernel.is_early = value.programmaticStreamSerializationAllowed != 0;
    }
  }
  const dim3 block = kernel.block;
  require(is_within(kernel.grid, {0x7fffffff, 0xffff, 0xffff}) &&
              is_within(block, {kMaxThreads, kMaxThreads, 64}) && block.x * block.y * block.z <= kMaxThreads,
          cudaErrorInvalidConfiguration);
  require(capability() >= 90 || (!kernel.cluster && !kernel.is_early), cudaErrorNotSupported);
  const dim3 cluster = kernel.cluster.value_or(1);
  require(is_within(cluster, kMaxClusterBlocks) && kernel.grid.x % cluster.x == 0,
          cudaErrorInvalidClusterSize);
}

void finish_kernel(Machine& machine, int device, Grid& grid) {
  machine.has_faulted = machine.kernels_run++ == settings().fault_after;
  require(!machine.has_faulted, cudaErrorIllegalAddress);
  machine.memory.open_only(machine.devices[device].reaches);
  grid.finish();
  machine.memory.close();
}

Work work_of(Machine& machine, int device, const std::shared_ptr<const Kernel>& kernel) {
  Work work{device, Step::kKernel, [&machine, device, kernel] {
              Grid grid(*kernel, machine.memory, machine.random);
              finish_kernel(machine, device, grid);
            }};
  if (!kernel->is_early) return work;
  work.start_early = [&machine, device, kernel] {
    const auto grid = std::make_shared<Grid>(*kernel, machine.memory, machine.random);
    machine.memory.open_only(machine.devices[device].reaches);
    const bool lets_next_start = grid->start_early();
    machine.memory.close();
    return EarlyStart{[&machine, device, grid] { finish_kernel(machine, device, *grid); }, lets_next_start};
  };
  return work;
}

void enqueue_transfer(Machine& machine, Stream& stream, std::function<void()> transfer) {
  machine.scheduler.enqueue(stream, {stream.device, Step::kTransfer, [&machine, kept = std::move(transfer)] {
                                       machine.memory.open_only(std::vector(machine.devices.size(), true));
                                       kept();
                                       machine.memory.close();
                                     }});
}

cudaMemcpyKind kind_of_copy(std::optional<int> to, std::optional<int> from) {
  if (from.value_or(Memory::kPinned) == Memory::kPinned) {
    return to.value_or(Memory::kPinned) == Memory::kPinned ? cudaMemcpyDefault : cudaMemcpyHostToDevice;
  }
  return to.value_or(Memory::kPinned) == Memory::kPinned ? cudaMemcpyDeviceToHost : cudaMemcpyDeviceToDevice;
}

}  // namespace

cudaError_t launch(Kernel kernel, std::span<const std::byte> operands, const cudaLaunchConfig_t& config) {
  return call([&](Machine& machine) {
    Stream& stream = machine.streams[config.stream];
    const int device = stream.device;
    require(device == current_device(), cudaErrorInvalidResourceHandle);
    configure(kernel, config);
    require(kernel.shared_bytes <= shared_limit(machine, kernel.entry), cudaErrorInvalidValue);
    machine.memory.check_addresses(operands);
    const std::string name = name_of(kernel);
    log(stream.end.capture == nullptr ? "launch" : "captured", device, name);
    if (kernel.is_early) log("early_launch", device, name);
    machine.scheduler.enqueue(stream, work_of(machine, device, std::make_shared<Kernel>(std::move(kernel))));
  });
}

}  // namespace tenon::emulation

using namespace tenon::emulation;

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  return call([&](Machine& machine) {
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return;
    require(value >= 0 && static_cast<size_t>(value) <= most_shared_bytes(), cudaErrorInvalidValue);
    machine.devices[current_device()].shared_limits[kernel] = value;
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel) {
  return call([&](Machine& machine) {
    *attributes = {static_cast<int>(shared_limit(machine, kernel)), capability(), capability()};
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return call([&](Machine& machine) {
    const int device = machine.streams[stream].device;
    if (bytes == 0) return;
    const std::optional<int> target = machine.memory.owner_of(to, bytes);
    const std::optional<int> source = machine.memory.owner_of(from, bytes);
    require(kind == cudaMemcpyDefault || kind == kind_of_copy(target, source), cudaErrorInvalidValue);
    require(stream->end.capture == nullptr || (target && source), cudaErrorStreamCaptureUnsupported);
    log("transfer", device, std::to_string(bytes));
    // A source that is not pinned is read before the call returns. All else waits until the copy runs.
    std::string staged = source ? std::string() : std::string(static_cast<const char*>(from), bytes);
    enqueue_transfer(machine, *stream, [to, from, bytes, kept = std::move(staged)] {
      std::memcpy(to, kept.empty() ? from : kept.data(), bytes);
    });
  });
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return call([&](Machine& machine) {
    Stream& queue = machine.streams[stream];
    if (bytes == 0) return;
    require(machine.memory.owner_of(to, bytes).has_value(), cudaErrorInvalidValue);
    enqueue_transfer(machine, queue, [=] { std::memset(to, value, bytes); });
  });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned /*flags*/, int /*priority*/) {
  return call([&](Machine& machine) { *stream = machine.streams.add({current_device()}); });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return call([&](Machine& machine) {
    require(machine.streams[stream].end.capture == nullptr, cudaErrorStreamCaptureUnsupported);
    machine.streams.remove(stream);
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return call([&](Machine& machine) {
    log("synchronize", machine.streams[stream].device);
    machine.scheduler.synchronize(*stream);
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return call(
      [&](Machine& machine) { Scheduler::queue_wait(machine.streams[stream], machine.events[event]); });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return call([&](Machine& machine) { machine.scheduler.begin_capture(machine.streams[stream], mode); });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = nullptr;
  return call([&](Machine& machine) {
    *graph = machine.graphs.add(machine.scheduler.end_capture(machine.streams[stream]));
    log("capture", stream->device, std::to_string((*graph)->nodes.size()));
  });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, cudaEventDefault); }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return call([&](Machine& machine) {
    *event = machine.events.add({current_device(), (flags & cudaEventDisableTiming) == 0});
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return call([&](Machine& machine) { machine.events.remove(event); });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return call([&](Machine& machine) { Scheduler::record(machine.events[event], machine.streams[stream]); });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return call([&](Machine& machine) {
    log("synchronize", machine.events[event].device);
    machine.scheduler.synchronize(*event);
  });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return call([&](Machine& machine) {
    for (const Event* event : {&machine.events[start], &machine.events[end]}) {
      require(event->has_timing && event->is_recorded && event->device == start->device,
              cudaErrorInvalidResourceHandle);
      require(event->position.capture == nullptr, cudaErrorCapturedEvent);
      require(Scheduler::has_happened(*event), cudaErrorNotReady);
    }
    *milliseconds = static_cast<float>(1 + machine.times() % 1024) / 1024;
  });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* ready, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  return call([&](Machine& machine) { *ready = machine.ready_graphs.add(machine.graphs[graph]); });
}

cudaError_t cudaGraphUpload(cudaGraphExec_t ready, cudaStream_t stream) {
  return call([&](Machine& machine) {
    machine.ready_graphs[ready];
    require(machine.streams[stream].end.capture == nullptr, cudaErrorStreamCaptureUnsupported);
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t stream) {
  return call([&](Machine& machine) {
    machine.scheduler.launch(machine.streams[stream], machine.ready_graphs[ready]);
    log("graph_launch", stream->device, std::to_string(ready->nodes.size()));
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return call([&](Machine& machine) { machine.graphs.remove(graph); });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t ready) {
  return call([&](Machine& machine) { machine.ready_graphs.remove(ready); });
}

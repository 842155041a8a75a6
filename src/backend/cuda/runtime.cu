// The plug-in's face: the vendor's runtime calls, with the first failure kept for the core to report.

#include <atomic>
#include <cstdio>

#include "backend/cuda/kernels.cuh"

// Calls the runtime, and is true if that went well.
#define TENON_CALL(name, ...) succeeded(TENON_API(name)(__VA_ARGS__), #name)

namespace tenon::gpu {
namespace {

constexpr int kMostDevices = 64;

// Asked about itself, it tells which architecture's code the driver has chosen.
__global__ void probe(int /*unused*/) {}

class VendorRuntime final : public Runtime {
 public:
  const char* vendor() const override { return kVendor; }
  const char* failure() const override { return described_ ? failure_ : nullptr; }

  int device_count() override {
    int count = 0;
    const Status status = TENON_API(GetDeviceCount)(&count);
    if (status == TENON_API(ErrorNoDevice) || (status != kSuccess && !has_driver())) return 0;
    return !succeeded(status, "GetDeviceCount") ? 0 : count < kMostDevices ? count : kMostDevices;
  }

  DeviceFacts facts(int device) override {
    DeviceProperties properties{};
    if (!TENON_CALL(GetDeviceProperties, &properties, device)) return {};
    DeviceFacts facts{{},
                      capability_of(properties),
                      properties.multiProcessorCount,
                      has_bf16(properties),
                      properties.totalGlobalMem,
                      has_fp8(properties)};
    std::snprintf(facts.name, sizeof(facts.name), "%s", properties.name);
    return facts;
  }

  void prepare(int device) override {
    if (prepared_[device] || !use(device)) return;
    Target& target = targets_[device];
    const DeviceFacts card = facts(device);
    target.multiprocessors = card.multiprocessors;
    if (!succeeded(find_features(probe, target.async_copies, target.early_launches), "FuncGetAttributes"))
      return;
    if constexpr (hopper::kIsBuilt) {
      if (card.capability == hopper::kCapability) {
        succeeded(hopper::prepare_tensor_maps(target), "GetDriverEntryPoint");
        succeeded(first_failure({hopper::prepare_products(), hopper::prepare_attention()}),
                  "FuncSetAttribute");
      }
    }
    prepared_[device] = succeeded(
        first_failure({prepare_linear(target), prepare_quantized_linear(target),
                       card.has_fp8 ? prepare_fp8_linear(target) : kSuccess, prepare_attention(target),
                       prepare_rows(), prepare_routing(), prepare_delta_rule(), prepare_moves(),
                       prepare_adapters(), prepare_sample(), prepare_checks()}),
        "FuncSetAttribute");
  }

  Variants variants(int device, const Linear& op) override { return variants_of(targets_[device], op); }
  Variants variants(int device, const Attention& op) override { return variants_of(targets_[device], op); }

  size_t free_bytes(int device) override {
    size_t free = 0;
    size_t total = 0;
    return use(device) && TENON_CALL(MemGetInfo, &free, &total) ? free : 0;
  }

  bool enable_peer_access(int device, int peer) override {
    if (device == peer) return true;
    int possible = 0;
    if (!use(device) || !TENON_CALL(DeviceCanAccessPeer, &possible, device, peer) || possible == 0)
      return false;
    const Status status = TENON_API(DeviceEnablePeerAccess)(peer, 0);
    forget_last_error();
    return status == kSuccess || status == TENON_API(ErrorPeerAccessAlreadyEnabled);
  }

  void* allocate(int device, size_t bytes) override {
    void* memory = nullptr;
    return use(device) && allocated(TENON_API(Malloc)(&memory, bytes), "Malloc") ? memory : nullptr;
  }
  void release(int device, void* memory) override {
    if (use(device)) TENON_CALL(Free, memory);
  }
  void* allocate_pinned(size_t bytes) override {
    void* memory = nullptr;
    return use(last_used_) && allocated(allocate_mapped(&memory, bytes), "HostAlloc") ? memory : nullptr;
  }
  void release_pinned(void* memory) override {
    if (use(last_used_)) succeeded(release_mapped(memory), "FreeHost");
  }

  Stream create_stream(int device, bool urgent) override {
    int least = 0;
    int greatest = 0;
    NativeStream stream = nullptr;
    if (use(device) && TENON_CALL(DeviceGetStreamPriorityRange, &least, &greatest)) {
      TENON_CALL(StreamCreateWithPriority, &stream, TENON_API(StreamNonBlocking), urgent ? greatest : least);
    }
    return {stream, device, new StreamState};
  }
  void destroy(Stream stream) override {
    if (use(stream)) TENON_CALL(StreamDestroy, native(stream));
    delete state_of(stream);
  }
  bool launch_early(Stream stream, bool wanted) override {
    return state_of(stream)->launches_early = wanted && targets_[stream.device].early_launches;
  }
  void synchronize(Stream stream) override {
    if (use(stream)) TENON_CALL(StreamSynchronize, native(stream));
  }

  Event create_event(int device) override {
    NativeEvent event = nullptr;
    if (use(device)) TENON_CALL(EventCreateWithFlags, &event, TENON_API(EventDisableTiming));
    return {event};
  }
  void destroy(Event event) override {
    if (event.handle != nullptr && use(last_used_)) TENON_CALL(EventDestroy, native(event));
  }
  void record(Event event, Stream stream) override {
    if (use(stream)) TENON_CALL(EventRecord, native(event), native(stream));
  }
  void queue_wait(Stream stream, Event event) override {
    if (interrupt(stream)) TENON_CALL(StreamWaitEvent, native(stream), native(event), 0);
  }
  void wait(Event event) override {
    if (event.handle != nullptr && use(last_used_)) TENON_CALL(EventSynchronize, native(event));
  }

  void begin_capture(Stream stream) override {
    if (interrupt(stream))
      TENON_CALL(StreamBeginCapture, native(stream), TENON_API(StreamCaptureModeThreadLocal));
  }
  Graph end_capture(Stream stream) override {
    TENON_API(Graph_t) graph = nullptr;
    NativeGraph ready = nullptr;
    if (!interrupt(stream) || !TENON_CALL(StreamEndCapture, native(stream), &graph)) return {};
    succeeded(instantiate(&ready, graph, native(stream)), "GraphInstantiate");
    TENON_CALL(GraphDestroy, graph);
    return {ready};
  }
  void destroy(Graph graph) override {
    if (graph.handle != nullptr && use(last_used_)) TENON_CALL(GraphExecDestroy, native(graph));
  }

  double seconds_of(Stream stream, Graph graph) override {
    NativeEvent start = nullptr;
    NativeEvent end = nullptr;
    if (!use(stream) || !TENON_CALL(EventCreate, &start) || !TENON_CALL(EventCreate, &end)) return 0;
    record({start}, stream);
    launch(stream, graph);
    record({end}, stream);
    float milliseconds = 0;
    if (TENON_CALL(EventSynchronize, end)) TENON_CALL(EventElapsedTime, &milliseconds, start, end);
    for (const NativeEvent event : {start, end}) TENON_CALL(EventDestroy, event);
    return milliseconds * 1e-3;
  }

  void transfer(Stream stream, void* to, const void* from, size_t bytes) override {
    if (bytes > 0 && interrupt(stream))
      TENON_CALL(MemcpyAsync, to, from, bytes, TENON_API(MemcpyDefault), native(stream));
  }

  void launch(Stream stream, Graph graph) override {
    if (interrupt(stream)) TENON_CALL(GraphLaunch, native(graph), native(stream));
  }
  void launch(Stream stream, AnyOperands operands) override {
#define TENON_RUN(Name)            \
  case AnyOperands::Kind::k##Name: \
    return run(stream, *static_cast<const Name*>(operands.data), "LaunchKernel (" #Name ")");
    switch (operands.kind) { TENON_GPU_OPS(TENON_RUN) }
#undef TENON_RUN
  }

 private:
  using NativeStream = TENON_API(Stream_t);
  using NativeEvent = TENON_API(Event_t);
  using NativeGraph = TENON_API(GraphExec_t);

  static NativeStream native(Stream stream) { return static_cast<NativeStream>(stream.handle); }
  static NativeEvent native(Event event) { return static_cast<NativeEvent>(event.handle); }
  static NativeGraph native(Graph graph) { return static_cast<NativeGraph>(graph.handle); }
  static StreamState* state_of(Stream stream) { return static_cast<StreamState*>(stream.state); }
  static void forget_last_error() { static_cast<void>(TENON_API(GetLastError)()); }

  bool succeeded(Status status, const char* call) {
    if (status == kSuccess) return true;
    if (!failed_.exchange(true)) {
      std::snprintf(failure_, sizeof(failure_), "%s%s: %s", kApiPrefix, call,
                    TENON_API(GetErrorString)(status));
      described_ = true;
    }
    return false;
  }

  bool allocated(Status status, const char* call) {
    if (status != TENON_API(ErrorMemoryAllocation)) return succeeded(status, call);
    forget_last_error();
    return false;
  }

  bool use(int device) {
    last_used_.store(device, std::memory_order_relaxed);
    return TENON_CALL(SetDevice, device);
  }
  bool use(Stream stream) { return stream.handle != nullptr && use(stream.device); }
  // For work that is no kernel.
  bool interrupt(Stream stream) {
    state_of(stream)->ends_in_kernel = false;
    return use(stream);
  }

  template <typename Operands>
  void run(Stream stream, const Operands& operands, const char* call) {
    if (use(stream))
      succeeded(enqueue({targets_[stream.device], native(stream), state_of(stream)}, operands), call);
  }

  // For calls that are about no device, which on a new thread would make a context on the first.
  std::atomic<int> last_used_ = 0;
  Target targets_[kMostDevices];
  bool prepared_[kMostDevices] = {};
  std::atomic<bool> failed_ = false;
  std::atomic<bool> described_ = false;
  char failure_[256] = {};
};

// A process has one driver, whose failures are for good.
constinit VendorRuntime runtime;

}  // namespace
}  // namespace tenon::gpu

tenon::gpu::Runtime* tenon_gpu_runtime(int interface_version) {
  return interface_version == tenon::gpu::kInterfaceVersion ? &tenon::gpu::runtime : nullptr;
}

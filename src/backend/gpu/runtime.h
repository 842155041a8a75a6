#pragma once

#include <cstddef>

#include "backend/gpu/operands.h"

// All that the core asks of a GPU plug-in. No type of the standard library crosses it, so the two may be
// built by different compilers.
namespace tenon::gpu {

// Raised with every change to this file or to operands.h.
constexpr int kInterfaceVersion = 10;

// The first with tensor cores that ldmatrix can feed.
constexpr int kLeastCapability = 75;

struct Event {
  void* handle = nullptr;
};

struct Graph {
  void* handle = nullptr;
};

struct Stream {
  void* handle = nullptr;  // the vendor's
  int device = 0;
  void* state = nullptr;  // the plug-in's
};

struct DeviceFacts {
  char name[256] = {};
  int capability = 0;  // 75 for sm_75; 908 for gfx908
  int multiprocessors = 0;
  bool has_bf16 = false;
  size_t total_bytes = 0;
  bool has_fp8 = false;  // tensor cores, and the plug-in's kernels for them
};

// One of the kernels that can run an op, for any number of rows. All of an op's give the same bits, except
// that wgmma sums FP8 products in fewer bits than the portable kernels do.
struct Variant {
  int id = kUsualVariant;
  char name[48] = {};
  bool wgmma = false;
  // The rows for which it may be the fastest.
  int least_rows = 1;
  int most_rows = 1 << 30;
};

// The first is the plainest, with which the others are compared.
struct Variants {
  static constexpr int kMost = 32;

  Variant all[kMost];
  int count = 0;

  const Variant* begin() const { return all; }
  const Variant* end() const { return all + count; }
};

// The one list of what kernels do. Each is a struct of operands.h, for which the plug-in defines an
// enqueue().
// clang-format off
#define TENON_GPU_OPS(X) \
  X(Linear) X(Norm) X(Elementwise) X(PoolRows) X(Embed) X(Add) X(Pick) X(Reorder) X(Convert) X(RopeAngles) \
  X(Route) X(MixExperts) X(CacheWrite) X(Attention) X(AdjustLogits) X(Sample) X(CarryTokens) X(Copy) \
  X(DeltaRule) X(AddFeatures) X(SpreadLogits) X(Noise) X(Digest) X(AdaptDown) X(AdaptUp) X(AdaptEmbed) \
  X(PoolTokens)
// clang-format on

// Refers to the operands of any of them.
struct AnyOperands {
#define TENON_KIND(Name) k##Name,
  enum class Kind : uint8_t { TENON_GPU_OPS(TENON_KIND) };
#undef TENON_KIND
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define TENON_REFER(Name) \
  AnyOperands(const Name& op) : kind(Kind::k##Name), data(&op) {}
  TENON_GPU_OPS(TENON_REFER)  // NOLINT(google-explicit-constructor)
#undef TENON_REFER

  Kind kind;
  const void* data;
};

// Any thread may call it. A call that fails does not throw: it is remembered in failure(), and gives a null
// result. Work is queued in a stream's order, and only synchronize(), wait() and seconds_of() block.
class Runtime {
 public:
  // "cuda" or "rocm".
  virtual const char* vendor() const = 0;
  // The first call that failed and why, or null.
  virtual const char* failure() const = 0;

  // Zero, and no failure, on a machine without a driver or without a visible device.
  virtual int device_count() = 0;
  virtual DeviceFacts facts(int device) = 0;
  // Makes the device's context and loads every kernel, so that none takes memory later.
  virtual void prepare(int device) = 0;
  // Once the device is prepared.
  virtual Variants variants(int device, const Linear& operands) = 0;
  virtual Variants variants(int device, const Attention& operands) = 0;
  virtual size_t free_bytes(int device) = 0;
  // Whether kernels on `device` can now read the memory of `peer`.
  virtual bool enable_peer_access(int device, int peer) = 0;

  // Null, and no failure, if there is not enough memory.
  virtual void* allocate(int device, size_t bytes) = 0;
  virtual void release(int device, void* memory) = 0;
  // Host memory that every device's kernels can reach, at the same address.
  virtual void* allocate_pinned(size_t bytes) = 0;
  virtual void release_pinned(void* memory) = 0;

  // An urgent stream's blocks of threads start before those of others.
  virtual Stream create_stream(int device, bool urgent) = 0;
  virtual void destroy(Stream stream) = 0;
  virtual void synchronize(Stream stream) = 0;
  // Whether a kernel that directly follows another may start before that one ends, and fetch its weights
  // meanwhile. Returns whether they now do, which needs sm_90 or later.
  virtual bool launch_early(Stream stream, bool wanted) = 0;

  virtual Event create_event(int device) = 0;
  virtual void destroy(Event event) = 0;
  virtual void record(Event event, Stream stream) = 0;
  // Holds the stream's later work back until the event's latest record so far is reached.
  virtual void queue_wait(Stream stream, Event event) = 0;
  virtual void wait(Event event) = 0;

  // Work queued between the two, in this stream and in those that wait for it, is not run but kept.
  virtual void begin_capture(Stream stream) = 0;
  virtual Graph end_capture(Stream stream) = 0;
  virtual void destroy(Graph graph) = 0;
  // Launches it, waits, and returns how long the device took.
  virtual double seconds_of(Stream stream, Graph graph) = 0;

  // Between the host and the stream's device. Never captured.
  virtual void transfer(Stream stream, void* to, const void* from, size_t bytes) = 0;

  virtual void launch(Stream stream, Graph graph) = 0;
  virtual void launch(Stream stream, AnyOperands operands) = 0;

 protected:
  ~Runtime() = default;
};

}  // namespace tenon::gpu

// The plug-in's one symbol. The runtime lasts as long as the process. Null if the versions differ.
extern "C" __attribute__((visibility("default"))) tenon::gpu::Runtime* tenon_gpu_runtime(
    int interface_version);

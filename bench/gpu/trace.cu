// libtenon_trace.so, which the driver loads into a program when CUDA_INJECTION64_PATH names it. At the exit,
// the file that TENON_TRACE names has a line for each kernel that ran: when it ended, in nanoseconds, and its
// name.

#include <cupti.h>
#include <cxxabi.h>

#include <cstdio>
#include <cstdlib>

namespace {

constexpr size_t kBufferBytes = size_t{32} << 20;

std::FILE* trace() {
  static std::FILE* const file = std::fopen(std::getenv("TENON_TRACE"), "w");
  return file;
}

void give_buffer(uint8_t** buffer, size_t* bytes, size_t* most_records) {
  *buffer = static_cast<uint8_t*>(std::malloc(kBufferBytes));
  *bytes = kBufferBytes;
  *most_records = 0;
}

void take_buffer(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer, size_t /*bytes*/, size_t used) {
  for (CUpti_Activity* record = nullptr;
       cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS;) {
    if (record->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) continue;
    // Later versions of the record only add fields at its end.
    const auto& kernel = *reinterpret_cast<const CUpti_ActivityKernel9*>(record);
    char* name = abi::__cxa_demangle(kernel.name, nullptr, nullptr, nullptr);
    std::fprintf(trace(), "%llu %s\n", static_cast<unsigned long long>(kernel.end),
                 name != nullptr ? name : kernel.name);
    std::free(name);
  }
  std::free(buffer);
}

}  // namespace

extern "C" __attribute__((visibility("default"))) int InitializeInjection() {
  if (std::getenv("TENON_TRACE") == nullptr || trace() == nullptr) return 0;
  std::atexit([] { cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED); });
  return cuptiActivityRegisterCallbacks(give_buffer, take_buffer) == CUPTI_SUCCESS &&
         cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) == CUPTI_SUCCESS;
}

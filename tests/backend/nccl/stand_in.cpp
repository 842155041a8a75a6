// NCCL's calls, for emulated GPUs. A message is a file in TENON_NCCL_FOLDER, and a group is carried out, on
// the host, when it ends. It shows that Tenon asks for the right bytes; it says nothing of NCCL itself.

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "backend/gpu/nccl.h"
#include "backend/gpu/runtime.h"

namespace {

using tenon::gpu::Nccl;

constexpr int kInvalidUsage = 5;

struct Comm {
  std::string id;
  int ranks = 0;
  int rank = 0;
  std::map<std::pair<int, int>, int> messages;

  std::string next_file(int from, int to) {
    const std::string number = std::to_string(messages[{from, to}]++);
    return id + "-" + std::to_string(from) + "-" + std::to_string(to) + "-" + number;
  }
};

struct Message {
  std::string file;
  const void* from = nullptr;
  void* to = nullptr;
  size_t bytes = 0;
  void* stream = nullptr;
};

struct Group {
  bool is_open = false;
  std::vector<Message> messages;
};

Group& group() {
  thread_local Group own;
  return own;
}

void copy(void* stream, void* to, const void* from, size_t bytes) {
  static tenon::gpu::Runtime* const runtime = [] {
    const auto file = std::filesystem::canonical("/proc/self/exe").replace_filename("libtenon_cuda.so");
    void* entry = ::dlsym(::dlopen(file.c_str(), RTLD_NOW), "tenon_gpu_runtime");
    return reinterpret_cast<decltype(&tenon_gpu_runtime)>(entry)(tenon::gpu::kInterfaceVersion);
  }();
  // NCCL is given only the vendor's handle, and the plug-in wants a state of its own beside it.
  thread_local void* const state = runtime->create_stream(0, false).state;
  runtime->transfer({stream, 0, state}, to, from, bytes);
  runtime->synchronize({stream, 0, state});
}

int add(Message message, int type) {
  group().messages.push_back(std::move(message));
  return group().is_open && type == Nccl::kBytes ? 0 : kInvalidUsage;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

const char* ncclGetErrorString(int /*status*/) { return "invalid usage"; }

int ncclGetUniqueId(Nccl::Id* id) {
  static std::atomic<int> made = 0;
  std::snprintf(id->bytes.data(), id->bytes.size(), "%s/%d.%d", std::getenv("TENON_NCCL_FOLDER"), ::getpid(),
                made++);
  return 0;
}

int ncclCommInitRank(Comm** comm, int ranks, Nccl::Id id, int rank) {
  *comm = new Comm{id.bytes.data(), ranks, rank};
  return rank < ranks ? 0 : kInvalidUsage;
}

int ncclCommAbort(Comm* comm) {
  delete comm;
  return 0;
}

int ncclSend(const void* data, size_t count, int type, int to, Comm* comm, void* stream) {
  return add({comm->next_file(comm->rank, to), data, nullptr, count, stream}, type);
}

int ncclRecv(void* data, size_t count, int type, int from, Comm* comm, void* stream) {
  return add({comm->next_file(from, comm->rank), nullptr, data, count, stream}, type);
}

int ncclAllGather(const void* own, void* all, size_t count, int type, Comm* comm, void* stream) {
  int status = own == static_cast<char*>(all) + count * comm->rank ? 0 : kInvalidUsage;
  for (int peer = 0; peer < comm->ranks; ++peer) {
    if (peer == comm->rank) continue;
    status |= ncclSend(own, count, type, peer, comm, stream);
    status |= ncclRecv(static_cast<char*>(all) + count * peer, count, type, peer, comm, stream);
  }
  return status;
}

int ncclGroupStart() { return std::exchange(group().is_open, true) ? kInvalidUsage : 0; }

int ncclGroupEnd() {
  const std::vector<Message> messages = std::exchange(group(), {}).messages;
  for (const auto& [file, from, to, bytes, stream] : messages) {
    if (from == nullptr) continue;
    std::string content(bytes, '\0');
    copy(stream, content.data(), from, bytes);
    std::ofstream(file + ".part") << content;
    std::filesystem::rename(file + ".part", file);
  }
  for (const auto& [file, from, to, bytes, stream] : messages) {
    if (to == nullptr) continue;
    while (!std::filesystem::exists(file)) ::usleep(200);
    if (std::filesystem::file_size(file) != bytes) return kInvalidUsage;
    std::string content(bytes, '\0');
    std::ifstream(file).read(content.data(), static_cast<std::streamsize>(bytes));
    std::filesystem::remove(file);
    copy(stream, to, content.data(), bytes);
  }
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)

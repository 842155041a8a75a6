#pragma once

#include <sys/resource.h>
#include <cstddef>

namespace tenon {

// The usual soft limit of 1024 files is fewer than the streams that a server or a benchmark holds. Returns
// the new limit.
inline size_t raise_descriptor_limit() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  const rlimit raised{files.rlim_max, files.rlim_max};
  return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : files.rlim_cur;
}

}  // namespace tenon

#include "base/error.h"

#include <cstdio>
#include <cstdlib>

namespace tenon {

void assertion_failed(const char* condition, const char* file, int line) {
  fmt::print(stderr, "tenon: internal error at {}:{}: {} does not hold\n", file, line, condition);
  std::abort();
}

}  // namespace tenon

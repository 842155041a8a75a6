#include "settings.h"
#include "thread.h"

// The one file of the emulation that is compiled for each architecture, along with the kernels.
int tenon::emulation::capability() {
  static const int chosen = __CUDA_ARCH__ == 900 ? settings().capability : __CUDA_ARCH__ / 10;
  return chosen;
}

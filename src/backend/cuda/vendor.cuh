#pragma once

// The kernels' one door to what differs between vendors. Each of the two files gives:
//
//   the runtime     TENON_API(Name), and the few calls whose shapes differ, such as launch_kernel
//   the target      kWarp, kAsyncCopies, kHasBf16, kHasFp8
//   early launches  let_next_kernel_start, wait_for_previous_kernel
//   scalars         lane, shuffle_xor, fast_exp2, fast_divide, f16_to_float, float_to_f16, trap
//   pairs           pack, pack_fp8, shift_and_scale
//   shared memory   shared_memory; Fetch, begin_fetch, end_fetch, commit_fetches, wait_for_fetches
//   matrices        Operand and Sums, a warp's 16 x 16 halves and floats; load_left, load_right,
//                   load_right_transposed, load_runs, to_left, to_right, multiply_add, multiply_add_fp8
//   their lanes     a lane's sum i is in row row_of(lane_row_of(i)) and column lane_column() + column_of(i).
//                   A lane has kLaneRows rows, each shared by four lanes that are kRowLaneStep apart.
#if defined(__HIP__)
#include "backend/cuda/amd.cuh"
#else
#include "backend/cuda/nvidia.cuh"
#endif

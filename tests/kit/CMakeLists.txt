# `make gpu-kit` builds the instruction check with nvcc. This copy runs on the emulation, whose fibers a
# sanitizer cannot follow.
if(NOT TENON_SANITIZE)
  set_source_files_properties(instructions/hardware.cu PROPERTIES LANGUAGE CXX)
  add_executable(instruction_check instructions/hardware.cu instructions/lanes.cpp instructions/main.cpp
                 instructions/products.cpp)
  tenon_emulate_kernels(instruction_check 90)
  target_include_directories(instruction_check PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(instruction_check PRIVATE -O1)
  set_target_properties(instruction_check PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endif()

# For scripts/make_gpu_kit.py: the compiler, and the plug-in's flags less the paths of this machine.
if(TARGET tenon_cuda)
  set(flags ${TENON_NVCC_FLAGS})
  list(FILTER flags EXCLUDE REGEX "^(-ccbin|-I|[^-])")
  list(JOIN flags " " flags)
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/nvcc.txt "${TENON_NVCC}\n${flags}\n")
endif()

# The GPU plug-in, compiled for the host against an emulation of CUDA. settings.h describes its machine.

# Sanitizers cannot follow fibers, and guard pages stand in for them. So every build has the same objects.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
foreach(property COMPILE_OPTIONS LINK_OPTIONS)
  get_directory_property(options ${property})
  list(FILTER options EXCLUDE REGEX "sanitize|frame-pointer|maybe-uninitialized")
  set_directory_properties(PROPERTIES ${property} "${options}")
endforeach()

add_library(tenon_emulation STATIC barriers.cpp cluster.cpp copies.cpp grid.cpp machine.cpp memory.cpp races.cpp
            settings.cpp streams.cpp tensor_map.cpp warp.cpp warpgroup.cpp work.cpp)
target_include_directories(tenon_emulation PUBLIC include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tenon_emulation PUBLIC Threads::Threads)
set_source_files_properties(barriers.cpp cluster.cpp copies.cpp races.cpp warp.cpp warpgroup.cpp
                            PROPERTIES COMPILE_OPTIONS -O3)

# Compiles the target's kernels as a GPU of this architecture would run them.
function(tenon_emulate_kernels target architecture)
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/capability.cpp)
  target_link_libraries(${target} PRIVATE tenon_emulation)
  if(architecture EQUAL 90)
    # The same code stands for sm_89, when the settings ask for that.
    target_compile_definitions(${target} PRIVATE __CUDA_ARCH__=900 __CUDA_ARCH_LIST__=890,900 TENON_HOPPER)
  else()
    target_compile_definitions(${target} PRIVATE __CUDA_ARCH__=${architecture}0
                               __CUDA_ARCH_LIST__=${architecture}0)
  endif()
  target_compile_options(${target} PRIVATE -fsanitize=alignment -fno-sanitize-recover=alignment
                         -ftrivial-auto-var-init=pattern -fno-strict-aliasing -Wno-unknown-pragmas -Wno-psabi)
endfunction()

# Has these files report every access to memory, so that races.cpp can judge it. No sanitizer's library is used.
function(tenon_watch_accesses)
  set(options -fsanitize=kernel-address)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    list(APPEND options -fsanitize-address-outline-instrumentation -mllvm=-asan-stack=0 -mllvm=-asan-globals=0)
  endif()
  set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS ${options})
endfunction()

file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backend/cuda/*.cu)
file(GLOB hopper_kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backend/cuda/hopper/*.cu)
set_source_files_properties(${kernels} ${hopper_kernels} PROPERTIES LANGUAGE CXX)
tenon_watch_accesses(${hopper_kernels})
foreach(architecture 75 80 90)
  set(target tenon_emulated_${architecture})
  add_library(${target} MODULE ${kernels})
  tenon_emulate_kernels(${target} ${architecture})
  # A sanitized program's copies of the standard library's templates must not take the place of these.
  target_link_options(${target} PRIVATE LINKER:-Bsymbolic LINKER:--no-undefined)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME tenon_cuda
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/sm_${architecture})
endforeach()
target_sources(tenon_emulated_90 PRIVATE ${hopper_kernels})
# clang-tidy checks a file once for each command that it finds.
set_target_properties(tenon_emulated_75 tenon_emulated_80 PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

# tenon_emulate(PROGRAM): the target PROGRAM_emulated, which puts PROGRAM in tests/sm_75, sm_80 and sm_90 of
# the build folder, beside the emulated plug-ins. They are copies, since a link would find the real plug-in.
function(tenon_emulate program)
  set(copies "")
  foreach(architecture 75 80 90)
    set(copy ${PROJECT_BINARY_DIR}/tests/sm_${architecture}/${program})
    # A program that is running can be removed, but not overwritten.
    add_custom_command(OUTPUT ${copy} DEPENDS ${program} VERBATIM
                       COMMAND ${CMAKE_COMMAND} -E rm -f ${copy}
                       COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:${program}> ${copy})
    list(APPEND copies ${copy})
  endforeach()
  add_custom_target(${program}_emulated ALL DEPENDS ${copies})
  add_dependencies(${program}_emulated tenon_emulated_75 tenon_emulated_80 tenon_emulated_90)
endfunction()

if(TARGET tenon)
  tenon_emulate(tenon)
endif()

tenon_test(emulation)
tenon_emulate_kernels(emulation_test 90)
set_target_properties(emulation_test PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
tenon_watch_accesses(hopper_test.cpp)

# The GPU plug-in, libtenon_cuda.so. It needs only a driver: the CUDA runtime is linked statically.

set(TENON_CUDA AUTO CACHE STRING "ON, OFF, or AUTO to build the plug-in if nvcc 12 or later is found")
set(TENON_CUDA_ARCHITECTURES "" CACHE STRING
    "Such as 75;90. The last is also kept as PTX, for newer cards. Empty: all that Tenon and nvcc know.")
if(NOT TENON_CUDA OR TENON_SANITIZE OR TENON_FUZZ_CLANG)
  return()
endif()

find_program(TENON_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
set(release 0)
if(TENON_NVCC)
  execute_process(COMMAND ${TENON_NVCC} --version OUTPUT_VARIABLE banner)
  if(banner MATCHES "release ([0-9]+\\.[0-9]+)")
    set(release ${CMAKE_MATCH_1})
  endif()
endif()
if(release VERSION_LESS 12)
  if(NOT TENON_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "TENON_CUDA is on, and nvcc 12 or later was not found; name it in TENON_NVCC")
  endif()
  message(STATUS "The GPU plug-in is left out, since nvcc 12 or later was not found")
  return()
endif()

# As on the host, nothing may be contracted into a fused multiply-add behind the code's back.
set(flags -std=c++20 -O3 -fmad=false --expt-relaxed-constexpr -ccbin ${CMAKE_CXX_COMPILER}
    -I${PROJECT_SOURCE_DIR}/src -Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wextra,-Wno-missing-field-initializers -Xfatbin=-compress-all)
set(TENON_NVCC_FLAGS "${flags}" CACHE INTERNAL "For the GPU kit, which compiles these sources elsewhere")
if(TENON_WARNINGS_ARE_ERRORS)
  list(APPEND flags -Werror=all-warnings -Xptxas=--warn-on-spills,--warning-as-error)
endif()

set(architectures ${TENON_CUDA_ARCHITECTURES})
if(NOT architectures)
  set(architectures 75 80 86 89 90)
  if(release VERSION_GREATER_EQUAL 12.8)
    list(APPEND architectures 100 120)
  endif()
endif()
set(portable "")
foreach(architecture IN LISTS architectures)
  list(APPEND portable -gencode=arch=compute_${architecture},code=sm_${architecture})
endforeach()
list(GET architectures -1 newest)
list(APPEND portable -gencode=arch=compute_${newest},code=compute_${newest})

# By hand, since CMake 3.25's CUDA language would hand nvcc the host's flags, and does not know CUDA 13.
set(objects "")
macro(tenon_compile_kernels pattern)
  file(GLOB sources CONFIGURE_DEPENDS ${pattern})
  foreach(source IN LISTS sources)
    cmake_path(GET source STEM name)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
    add_custom_command(OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d VERBATIM
                       COMMENT "Building CUDA object ${name}.o"
                       COMMAND ${ARGN} -MD -MF ${object}.d -c ${source} -o ${object})
    list(APPEND objects ${object})
  endforeach()
endmacro()

# CUDA 12.5 brought the call by which they find the driver's encoder of tensor maps.
if(90 IN_LIST architectures AND release VERSION_GREATER_EQUAL 12.5)
  list(APPEND flags -DTENON_HOPPER)
  set(check "")
  if(TENON_WARNINGS_ARE_ERRORS)
    set(check ${CMAKE_CURRENT_SOURCE_DIR}/hopper/refuse_serialized_wgmma.sh)
  endif()
  tenon_compile_kernels(hopper/*.cu ${check} ${TENON_NVCC} ${flags} -gencode=arch=compute_90a,code=sm_90a)
endif()
tenon_compile_kernels(*.cu ${TENON_NVCC} ${flags} ${portable})

file(REAL_PATH ${TENON_NVCC} nvcc)
cmake_path(GET nvcc PARENT_PATH bin)
find_library(TENON_CUDART cudart_static REQUIRED HINTS ${bin}/.. ${bin}/../targets/${CMAKE_SYSTEM_PROCESSOR}-linux
             PATH_SUFFIXES lib64 lib)
add_library(tenon_cuda MODULE ${objects})
set_target_properties(tenon_cuda PROPERTIES LINKER_LANGUAGE CXX LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(tenon_cuda PRIVATE ${TENON_CUDART} Threads::Threads ${CMAKE_DL_LIBS} rt)
# PyTorch may have another CUDA runtime in the same process.
target_link_options(tenon_cuda PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined LINKER:--as-needed)
set_property(GLOBAL APPEND PROPERTY TENON_PLUGINS tenon_cuda)

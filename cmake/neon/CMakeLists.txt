# The conformance tests alone, cross-compiled. Every library is used as headers or source, so that no Arm
# packages need to be installed.
cmake_minimum_required(VERSION 3.25)
project(tenon_neon LANGUAGES CXX)
include(../toolchain.cmake)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
set(headers ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${headers})
foreach(library fmt hwy spdlog nlohmann pcre2.h)
  file(CREATE_LINK /usr/include/${library} ${headers}/${library} SYMBOLIC)
endforeach()

set(googletest /usr/src/googletest/googletest)
add_library(gtest STATIC ${googletest}/src/gtest-all.cc ${googletest}/src/gtest_main.cc)
target_include_directories(gtest SYSTEM PUBLIC ${googletest}/include PRIVATE ${googletest})
target_compile_options(gtest PRIVATE -w -O0)

set(sources
    base/dtype.cpp base/error.cpp base/files.cpp base/json.cpp base/json_field.cpp base/log.cpp base/machine.cpp base/plugins.cpp
    base/region.cpp base/thread_pool.cpp checkpoint/*.cpp graph/*.cpp comm/threads/*.cpp
    backend/*.cpp nn/*.cpp models/*.cpp plan/*.cpp engine/pooling_steps.cpp engine/schedule/whole_texts.cpp
    engine/schedule/sequence.cpp
    ranks/host_ranks.cpp ranks/self_check.cpp ranks/encoder_cursor.cpp ranks/stage.cpp ranks/load/weight_loader.cpp)
list(TRANSFORM sources PREPEND ${root}/src/)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${sources})
list(FILTER sources EXCLUDE REGEX "/plan/report[^/]*$")

file(GLOB tests CONFIGURE_DEPENDS ${root}/tests/backend/*_test.cpp)
add_executable(neon_test ${sources} ${tests})
target_include_directories(neon_test PRIVATE ${root}/src ${root}/tests)
target_include_directories(neon_test SYSTEM PRIVATE ${headers})
target_compile_definitions(neon_test PRIVATE FMT_HEADER_ONLY SPDLOG_FMT_EXTERNAL PCRE2_CODE_UNIT_WIDTH=8)
target_link_libraries(neon_test PRIVATE gtest)
# What the tests cannot reach is dropped, and with it the need for the rest of Tenon.
target_compile_options(neon_test PRIVATE -ffunction-sections -fdata-sections)
target_link_options(neon_test PRIVATE LINKER:--gc-sections)
# PCRE2 matches the layers of quantized checkpoints, and no test here reads one.
foreach(name code_free compile match match_context_create match_context_free match_data_create match_data_free
        set_match_limit)
  target_link_options(neon_test PRIVATE LINKER:--defsym=pcre2_${name}_8=0)
endforeach()

# Parsing these headers is a quarter of the time that most files take to compile. clang-tidy reads each file
# without them, so a missing #include still fails.

set(common algorithm array atomic chrono cmath deque filesystem functional map memory mutex optional ranges set
    span string string_view thread unordered_map variant vector fmt/core.h fmt/format.h)
list(TRANSFORM common REPLACE ".+" "<\\0>")
set(empty_source ${PROJECT_BINARY_DIR}/empty.cpp)
file(CONFIGURE OUTPUT ${empty_source} CONTENT "")

add_library(tenon_headers STATIC ${empty_source})
target_link_libraries(tenon_headers PRIVATE fmt::fmt)
target_precompile_headers(tenon_headers PRIVATE ${common})

if(TENON_TESTS)
  find_package(GTest REQUIRED)
  # A program, since a header serves only code that is compiled as it was.
  add_executable(tenon_test_headers ${empty_source})
  target_link_libraries(tenon_test_headers PRIVATE fmt::fmt GTest::gmock_main)
  target_compile_options(tenon_test_headers PRIVATE -O0)
  target_precompile_headers(tenon_test_headers PRIVATE ${common} <gmock/gmock.h> <gtest/gtest.h>)
  set_target_properties(tenon_test_headers PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endif()

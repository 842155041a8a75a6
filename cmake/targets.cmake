# tenon_library(NAME [PUBLIC deps...] [PRIVATE deps...]): every .cpp below this folder, as tenon_NAME.
function(tenon_library name)
  cmake_parse_arguments(ARG "" "" "PUBLIC;PRIVATE" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(tenon_${name} STATIC ${sources})
  target_include_directories(tenon_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(tenon_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
  target_precompile_headers(tenon_${name} REUSE_FROM tenon_headers)
endfunction()

# tenon_test(NAME deps...): every *_test.cpp in this folder, as the program NAME_test.
function(tenon_test name)
  file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
  add_executable(${name}_test ${sources})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_test PRIVATE ${ARGN} GTest::gmock_main)
  # Test bodies take far longer to optimise than to run.
  target_compile_options(${name}_test PRIVATE -O0)
  target_precompile_headers(${name}_test REUSE_FROM tenon_test_headers)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 600)
endfunction()

# tenon_probe(NAME deps...): NAME.cpp, a small program through which pytest drives C++ code.
function(tenon_probe name)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE ${ARGN})
  target_compile_options(${name} PRIVATE -O1)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endfunction()

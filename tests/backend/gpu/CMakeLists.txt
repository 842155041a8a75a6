# One program for every GPU: it tests the plug-in that lies beside it.
file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
add_executable(gpu_test ${tests} card.cpp codes.cpp machine.cpp)
target_include_directories(gpu_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(gpu_test PRIVATE tenon_engine GTest::gmock_main)
set_source_files_properties(${tests} PROPERTIES COMPILE_OPTIONS -O0)
target_precompile_headers(gpu_test REUSE_FROM tenon_test_headers)
set_source_files_properties(card.cpp codes.cpp machine.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
set_target_properties(gpu_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

tenon_emulate(gpu_test)
# What sm_90 does in its own way. tests/gpu runs whole models there, on the kernels that the start-up check picks.
set(filter_sm_90 TEST_FILTER "LinearKernel.*:AttentionKernel.*:ExpertKernels.EveryVariant*:*Fp8*")
foreach(architecture sm_75 sm_80 sm_90)
  add_executable(gpu_test_${architecture} IMPORTED)
  set_target_properties(gpu_test_${architecture} PROPERTIES
                        IMPORTED_LOCATION ${PROJECT_BINARY_DIR}/tests/${architecture}/gpu_test)
  gtest_discover_tests(gpu_test_${architecture} TEST_PREFIX ${architecture}. NO_PRETTY_VALUES ${filter_${architecture}}
                       DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 600)
endforeach()

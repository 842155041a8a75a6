find_package(hwy REQUIRED)

add_executable(tenon_bench throughput.cpp)
target_link_libraries(tenon_bench PRIVATE tenon_engine)

add_executable(tenon_limits limits.cpp)
target_include_directories(tenon_limits PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tenon_limits PRIVATE tenon_base hwy::hwy)

add_executable(tenon_attention attention.cpp)
target_link_libraries(tenon_attention PRIVATE tenon_backend)

add_executable(tenon_encoder encoder.cpp)
target_link_libraries(tenon_encoder PRIVATE tenon_engine)

add_executable(tenon_adapters adapters.cpp)
target_link_libraries(tenon_adapters PRIVATE tenon_engine)

add_executable(tenon_scheduler scheduler.cpp)
target_link_libraries(tenon_scheduler PRIVATE tenon_engine)

add_executable(tenon_gpu_kernels gpu/main.cpp gpu/products.cpp gpu/rig.cpp)
target_include_directories(tenon_gpu_kernels PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tenon_gpu_kernels PRIVATE tenon_backend)

if(NOT TENON_CORE_ONLY)
  add_executable(tenon_tokenizer_scaling tokenizer_scaling.cpp)
  target_link_libraries(tenon_tokenizer_scaling PRIVATE tenon_tokenizer)
endif()

if(TARGET tenon_frontend)
  add_executable(tenon_metrics metrics.cpp)
  target_link_libraries(tenon_metrics PRIVATE tenon_frontend)
endif()

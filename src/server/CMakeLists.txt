find_package(Boost 1.81 REQUIRED CONFIG)
include(page.cmake)
find_package(OpenSSL 3 REQUIRED)
tenon_library(server PUBLIC tenon_frontend PRIVATE Boost::headers OpenSSL::SSL)
set_source_files_properties(routes.cpp PROPERTIES COMPILE_DEFINITIONS TENON_VERSION="${PROJECT_VERSION}")
if(TENON_SANITIZE MATCHES "thread" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC warns that it cannot see Asio's fences. Handlers also pass through a mutex, which it does see.
  target_compile_options(tenon_server PRIVATE -Wno-tsan)
endif()

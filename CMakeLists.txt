cmake_minimum_required(VERSION 3.25)
project(tenon VERSION 0.1.0 LANGUAGES CXX)

option(TENON_CORE_ONLY "Build only the core (down to the engine), without text, HTTP or curl" OFF)
option(TENON_TESTS "Build the tests and benchmarks" ON)
set(TENON_SANITIZE "" CACHE STRING "Sanitizers to build with, as -fsanitize spells them")

include(cmake/toolchain.cmake)
include(cmake/targets.cmake)
include(cmake/version.cmake)

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)

# Each layer depends only on those before it.
set(TENON_LAYERS base checkpoint graph comm backend nn models plan engine)
if(NOT TENON_CORE_ONLY)
  list(APPEND TENON_LAYERS text grammar media hub frontend server cli)
endif()
foreach(layer IN LISTS TENON_LAYERS)
  if(EXISTS ${PROJECT_SOURCE_DIR}/src/${layer}/CMakeLists.txt)
    add_subdirectory(src/${layer})
  endif()
endforeach()

if(TENON_TESTS)
  enable_testing()
  add_subdirectory(tests)
  if(EXISTS ${PROJECT_SOURCE_DIR}/bench/CMakeLists.txt)
    add_subdirectory(bench)
  endif()
endif()

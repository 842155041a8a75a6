find_package(CLI11 REQUIRED)
pkg_check_modules(EDIT REQUIRED IMPORTED_TARGET libedit)
tenon_library(cli PUBLIC tenon_hub PRIVATE tenon_frontend tenon_server CLI11::CLI11 PkgConfig::EDIT)

add_executable(tenon main.cpp)
target_link_libraries(tenon PRIVATE tenon_cli CLI11::CLI11)
target_compile_definitions(tenon PRIVATE TENON_VERSION="${PROJECT_VERSION}")
# CLI11 is slow to optimise, but -O0 here would slow the whole program: the linker keeps the first copy of each
# inline function, such as those of strings and JSON.
if(TARGET tenon_mpi)
  add_dependencies(tenon tenon_mpi)
endif()

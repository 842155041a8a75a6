find_package(CLI11 REQUIRED)
pkg_check_modules(EDIT REQUIRED IMPORTED_TARGET libedit)
tenon_library(cli PUBLIC tenon_hub PRIVATE tenon_frontend tenon_server CLI11::CLI11 PkgConfig::EDIT)

add_executable(tenon main.cpp)
target_link_libraries(tenon PRIVATE tenon_cli CLI11::CLI11)
target_compile_definitions(tenon PRIVATE TENON_VERSION="${PROJECT_VERSION}")
# CLI11 runs once, for microseconds, and takes longer to optimise than anything else here.
target_compile_options(tenon PRIVATE -O0)
set_source_files_properties(tool_flags.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
if(TARGET tenon_mpi)
  add_dependencies(tenon tenon_mpi)
endif()

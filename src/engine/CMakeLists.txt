find_package(OpenSSL REQUIRED)
pkg_check_modules(HWLOC REQUIRED IMPORTED_TARGET hwloc)
tenon_library(engine PUBLIC tenon_plan PRIVATE OpenSSL::Crypto PkgConfig::HWLOC)

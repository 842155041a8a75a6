pkg_check_modules(HWLOC REQUIRED IMPORTED_TARGET hwloc)
tenon_library(ranks PUBLIC tenon_plan tenon_sampling PRIVATE PkgConfig::HWLOC)

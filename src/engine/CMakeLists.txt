pkg_check_modules(HWLOC REQUIRED IMPORTED_TARGET hwloc)
tenon_library(engine PUBLIC tenon_plan PRIVATE PkgConfig::HWLOC)

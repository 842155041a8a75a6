find_package(Boost 1.81 REQUIRED CONFIG)
tenon_library(server PUBLIC tenon_frontend PRIVATE Boost::headers)
set_source_files_properties(routes.cpp PROPERTIES COMPILE_DEFINITIONS TENON_VERSION="${PROJECT_VERSION}")

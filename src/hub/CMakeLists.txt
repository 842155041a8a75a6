find_package(CURL 7.87 REQUIRED)
find_package(OpenSSL REQUIRED)
tenon_library(hub PUBLIC tenon_base PRIVATE tenon_checkpoint CURL::libcurl OpenSSL::Crypto)
set_source_files_properties(http.cpp PROPERTIES COMPILE_DEFINITIONS TENON_VERSION="${PROJECT_VERSION}")

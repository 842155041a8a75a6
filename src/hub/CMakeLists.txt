find_package(OpenSSL REQUIRED)
tenon_library(hub PUBLIC tenon_base tenon_http_client PRIVATE tenon_checkpoint OpenSSL::Crypto)
set_source_files_properties(http.cpp PROPERTIES COMPILE_DEFINITIONS TENON_VERSION="${PROJECT_VERSION}")

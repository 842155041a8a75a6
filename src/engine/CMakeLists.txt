find_package(OpenSSL REQUIRED)
tenon_library(engine PUBLIC tenon_plan PRIVATE OpenSSL::Crypto)

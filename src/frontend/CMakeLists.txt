find_package(ZLIB REQUIRED)
pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET prometheus-cpp-core)
tenon_library(frontend PUBLIC tenon_flags tenon_hub tenon_engine tenon_grammar tenon_media tenon_tokenizer tenon_template tenon_tools tenon_base tenon_version
              PRIVATE ZLIB::ZLIB tenon_http_client PkgConfig::PROMETHEUS)

find_package(ZLIB REQUIRED)
tenon_library(frontend PUBLIC tenon_hub tenon_engine tenon_media tenon_tokenizer tenon_template tenon_base
              PRIVATE ZLIB::ZLIB)

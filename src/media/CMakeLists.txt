find_package(hwy REQUIRED)
pkg_check_modules(CODECS REQUIRED IMPORTED_TARGET
                  libjpeg libpng libwebp libwebpdemux libexif sndfile libmpg123 ogg vorbis soxr kissfft-float)
tenon_library(media PUBLIC tenon_base PRIVATE PkgConfig::CODECS tenon_http_client hwy::hwy)

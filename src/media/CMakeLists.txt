find_package(hwy REQUIRED)
pkg_check_modules(CODECS REQUIRED IMPORTED_TARGET
                  libjpeg libpng libwebp libwebpdemux libexif sndfile libmpg123 ogg vorbis soxr kissfft-float)
tenon_library(media PUBLIC tenon_base PRIVATE PkgConfig::CODECS tenon_http_client hwy::hwy)
# They belong to the plug-in alone.
file(GLOB plugin_sources ffmpeg/*.cpp)
set_source_files_properties(${plugin_sources} PROPERTIES HEADER_FILE_ONLY ON)
add_subdirectory(ffmpeg)

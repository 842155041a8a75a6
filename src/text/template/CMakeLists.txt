pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
tenon_library(template PUBLIC tenon_base PRIVATE PkgConfig::UTF8PROC)

find_package(CURL 7.87 REQUIRED)
tenon_library(http_client PUBLIC tenon_base CURL::libcurl)

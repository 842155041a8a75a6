tenon_probe(media_probe tenon_media)

# A program finds its plug-ins beside itself.
get_property(plugins GLOBAL PROPERTY TENON_PLUGINS)
list(FILTER plugins INCLUDE REGEX ffmpeg)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
foreach(plugin IN LISTS plugins)
  file(CREATE_LINK ../lib${plugin}.so ${PROJECT_BINARY_DIR}/tests/lib${plugin}.so SYMBOLIC)
endforeach()

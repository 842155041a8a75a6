# The library tenon_version. This file also runs as a script on every build, and rewrites that library's one
# source only when the commit has changed.
if(NOT CMAKE_SCRIPT_MODE_FILE)
  set(TENON_COMMIT "" CACHE STRING "The commit to report, for sources without their .git")
  set(version_source ${PROJECT_BINARY_DIR}/version.cpp)
  add_custom_target(tenon_commit BYPRODUCTS ${version_source} COMMENT "Checking the commit" VERBATIM
                    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION}
                            -DCOMMIT=${TENON_COMMIT} -DOUTPUT=${version_source} -P ${CMAKE_CURRENT_LIST_FILE})
  add_library(tenon_version STATIC ${version_source})
  add_dependencies(tenon_version tenon_commit)
  return()
endif()

# Without the test for .git, sources unpacked inside another repository would take its commit.
if(COMMIT STREQUAL "" AND EXISTS "${ROOT}/.git")
  execute_process(COMMAND git -C "${ROOT}" rev-parse --short=12 HEAD
                  OUTPUT_VARIABLE COMMIT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(COMMIT STREQUAL "")
  set(COMMIT unknown)
endif()
file(CONFIGURE OUTPUT "${OUTPUT}" CONTENT [[
namespace tenon {
const char* version() { return "@VERSION@"; }
const char* commit() { return "@COMMIT@"; }
}
]])

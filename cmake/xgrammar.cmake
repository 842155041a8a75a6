# XGrammar, from its source distribution, as the library `xgrammar`.

set(XGRAMMAR_NAME xgrammar-0.2.9)
set(XGRAMMAR_SHA256 87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90)
set(TENON_XGRAMMAR_ARCHIVE "$ENV{TENON_XGRAMMAR_ARCHIVE}"
    CACHE FILEPATH "A copy of ${XGRAMMAR_NAME}.tar.gz, for a build with no package index")

function(xgrammar_download archive)
  set(problems "")
  foreach(python IN ITEMS ${Python_EXECUTABLE} python3 /usr/bin/python3)
    # An isolated build hides pip through the environment, which -E overlooks.
    foreach(flag IN ITEMS -B -BE)
      execute_process(COMMAND ${python} ${flag} -c "import pip" RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
      if(failed)
        continue()
      endif()
      message(STATUS "Downloading ${XGRAMMAR_NAME}.tar.gz with the pip of ${python}")
      execute_process(COMMAND ${python} ${flag} ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/xgrammar_fetch.py xgrammar
                              ${XGRAMMAR_NAME}.tar.gz ${archive} RESULT_VARIABLE failed ERROR_VARIABLE problem)
      if(NOT failed)
        return()
      endif()
      string(APPEND problems "${python}: ${problem}")
      break()
    endforeach()
  endforeach()
  if(NOT problems)
    set(problems "No Python here has pip (Debian: python3-pip).\n")
  endif()
  message(FATAL_ERROR "${XGRAMMAR_NAME}.tar.gz could not be downloaded.\n${problems}"
                      "To use a copy, set TENON_XGRAMMAR_ARCHIVE to its path, for CMake or in the environment.")
endfunction()

# Every build folder compiles the same files at the same path, so ccache serves all but the first.
function(xgrammar_unpack cache)
  file(LOCK ${cache}/${XGRAMMAR_NAME}.lock GUARD FUNCTION)
  if(EXISTS ${cache}/${XGRAMMAR_NAME})
    return()
  endif()
  set(scratch ${cache}/${XGRAMMAR_NAME}.partial)
  file(REMOVE_RECURSE ${scratch})
  file(MAKE_DIRECTORY ${scratch})
  set(archive ${TENON_XGRAMMAR_ARCHIVE})
  if(NOT archive)
    set(archive ${scratch}/${XGRAMMAR_NAME}.tar.gz)
    xgrammar_download(${archive})
  endif()
  file(SHA256 ${archive} found)
  if(NOT found STREQUAL XGRAMMAR_SHA256)
    message(FATAL_ERROR "${archive} has SHA-256 ${found}, but ${XGRAMMAR_NAME}.tar.gz has ${XGRAMMAR_SHA256}")
  endif()
  set(needed LICENSE NOTICE cpp include 3rdparty/picojson 3rdparty/dlpack/LICENSE 3rdparty/dlpack/include)
  list(TRANSFORM needed PREPEND ${XGRAMMAR_NAME}/)
  file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${scratch} PATTERNS ${needed})
  file(RENAME ${scratch}/${XGRAMMAR_NAME} ${cache}/${XGRAMMAR_NAME})
  file(REMOVE_RECURSE ${scratch})
endfunction()

set(cache "$ENV{XDG_CACHE_HOME}")
if(NOT cache)
  set(cache "$ENV{HOME}/.cache")
endif()
execute_process(COMMAND ${CMAKE_COMMAND} -E make_directory ${cache}/tenon RESULT_VARIABLE no_cache ERROR_QUIET)
if(no_cache)
  set(cache ${PROJECT_BINARY_DIR}/cache)
endif()
xgrammar_unpack(${cache}/tenon)
set(XGRAMMAR_DIR ${cache}/tenon/${XGRAMMAR_NAME} CACHE INTERNAL "XGrammar's source and licence")
# If the cache is deleted, the next build configures again and so restores it.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${XGRAMMAR_DIR}/LICENSE)

add_library(xgrammar STATIC ${CMAKE_CURRENT_LIST_DIR}/xgrammar_unity.cc ${XGRAMMAR_DIR}/cpp/testing.cc)
set_source_files_properties(${XGRAMMAR_DIR}/cpp/testing.cc PROPERTIES COMPILE_DEFINITIONS XGRAMMAR_LOG_CUSTOMIZE=1)
set_target_properties(xgrammar PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_include_directories(xgrammar SYSTEM PUBLIC ${XGRAMMAR_DIR}/include ${XGRAMMAR_DIR}/3rdparty/dlpack/include
                           PRIVATE ${XGRAMMAR_DIR}/cpp ${XGRAMMAR_DIR}/3rdparty/picojson)
# It reads what clients send, so the address and thread sanitizers instrument it. The undefined-behaviour
# sanitizer would stop on harmless faults that cannot be mended here.
target_compile_options(xgrammar PRIVATE -w -O1 -g0 -fno-sanitize=undefined)

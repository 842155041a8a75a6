# Runs first in a source install, so that it ends with one command instead of the first missing header.

cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH root)
file(STRINGS ${root}/build-packages.txt packages REGEX "^[^#]")
if(NOT EXISTS "${Python_INCLUDE_DIR}/Python.h")
  list(APPEND packages python3-dev)
endif()
if("$ENV{TENON_SKIP_PACKAGE_CHECK}" STREQUAL "")
  execute_process(COMMAND bash ${root}/scripts/install_packages.sh --list-missing ${packages}
                  OUTPUT_VARIABLE missing OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(missing)
    message(FATAL_ERROR "Tenon needs system packages that are missing. Add them, and install again:\n"
                        "  sudo apt-get install ${missing}\n"
                        "If you have these libraries from elsewhere, set TENON_SKIP_PACKAGE_CHECK=1.")
  endif()
endif()

# Finds Python and nanobind, by default those of .venv. Without them only the Python package is left out,
# unless it is pip that builds.
if(NOT OUTPACE_PYTHON)
  return()
endif()
if(NOT Python_EXECUTABLE AND EXISTS ${PROJECT_SOURCE_DIR}/.venv/bin/python)
  set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/.venv/bin/python)
endif()
find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  # nanobind asks for this target, which CMake has only from 3.26 on. On Linux it is just the headers.
  add_library(Python::SABIModule INTERFACE IMPORTED)
  target_link_libraries(Python::SABIModule INTERFACE Python::Module)
  set(Python_SOSABI abi3)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_folder
                  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET HINTS ${nanobind_folder})
endif()

set(python_needs "Python 3.11 or later with its headers (python3-dev on Debian or Ubuntu), and nanobind")
if(SKBUILD AND NOT nanobind_FOUND)
  message(FATAL_ERROR "Outpace's Python package needs ${python_needs}.")
elseif(NOT nanobind_FOUND)
  message(STATUS "Building without the Python package, which needs ${python_needs}")
endif()

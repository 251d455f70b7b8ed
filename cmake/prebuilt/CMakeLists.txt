# Lets pip make a wheel of what the folder OUTPACE_BUILD holds, without compiling it again.
cmake_minimum_required(VERSION 3.22)
project(outpace_prebuilt LANGUAGES NONE)
if(NOT EXISTS ${OUTPACE_BUILD}/python/outpace)
  message(FATAL_ERROR "${OUTPACE_BUILD} was built without the Python package. Its configuration said why.")
endif()
install(SCRIPT ${OUTPACE_BUILD}/cmake_install.cmake COMPONENT wheel)

# The entry points by which onnxruntime and Triton load liboutpace.so. Nothing of ours calls them, so they are objects of
# that library, and not an archive.
file(GLOB sources CONFIGURE_DEPENDS *.cpp triton/*.cpp)
add_library(outpace_hosts OBJECT ${sources})
target_include_directories(outpace_hosts PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(outpace_hosts PRIVATE outpace_cli)
target_link_libraries(outpace_library PRIVATE outpace_hosts)

find_path(onnxruntime_headers onnxruntime_ep_c_api.h NO_CACHE
          HINTS ${PROJECT_SOURCE_DIR}/.venv/onnxruntime-cpp/include $ENV{CONDA_PREFIX}/include
          PATH_SUFFIXES onnxruntime/core/session onnxruntime)
if(onnxruntime_headers)
  file(STRINGS ${onnxruntime_headers}/onnxruntime_c_api.h onnxruntime_api REGEX "^#define ORT_API_VERSION ")
  string(REGEX MATCH "[0-9]+" onnxruntime_api "${onnxruntime_api}")
endif()
if(onnxruntime_api GREATER_EQUAL 24)
  file(GLOB sources CONFIGURE_DEPENDS onnxruntime/*.cpp)
  target_sources(outpace_hosts PRIVATE ${sources})
  target_include_directories(outpace_hosts SYSTEM PRIVATE ${onnxruntime_headers})
else()
  message(STATUS "Building without the provider for onnxruntime, which needs the headers of onnxruntime-cpp 1.24 or later")
endif()

# Triton opens a back end by this name, and finds the entry points in the library that it depends on.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(outpace_triton MODULE ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
target_link_libraries(outpace_triton PRIVATE outpace_library)
target_link_options(outpace_triton PRIVATE LINKER:--no-as-needed)
set_target_properties(
  outpace_triton
  PROPERTIES OUTPUT_NAME triton_outpace
             UNITY_BUILD OFF
             LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
             BUILD_WITH_INSTALL_RPATH ON
             INSTALL_RPATH $ORIGIN)
install(TARGETS outpace_triton LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT system)

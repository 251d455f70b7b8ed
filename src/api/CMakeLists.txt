# liboutpace.so. Its SOVERSION changes only if the C API breaks, which it is meant never to do.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
add_library(outpace_library SHARED ${sources})
target_link_libraries(outpace_library PRIVATE outpace_cli)
target_include_directories(outpace_library PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# A wheel keeps the other libraries beside this one. Unlike a RUNPATH, an RPATH also finds what those need.
target_link_options(outpace_library PRIVATE LINKER:--version-script=${exports},--disable-new-dtags)
# Its threads outlive a host that unloads it.
target_link_options(outpace_library PRIVATE LINKER:-z,nodelete)
if(NOT OUTPACE_SANITIZERS) # whose run time is in the program
  target_link_options(outpace_library PRIVATE LINKER:--no-undefined)
endif()
set_target_properties(
  outpace_library
  PROPERTIES OUTPUT_NAME outpace
             EXPORT_NAME outpace
             SOVERSION 1
             LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
             BUILD_WITH_INSTALL_RPATH ON
             INSTALL_RPATH $ORIGIN
             INSTALL_RPATH_USE_LINK_PATH ON
             LINK_DEPENDS ${exports})
outpace_tests(api outpace_library outpace_onnx)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(outpace-config-version.cmake COMPATIBILITY AnyNewerVersion)
file(RELATIVE_PATH includes_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(outpace.pc.in outpace.pc @ONLY)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME system)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/outpace)
install(TARGETS outpace_library EXPORT outpace-config)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/outpace TYPE INCLUDE)
install(EXPORT outpace-config NAMESPACE outpace:: DESTINATION ${package_folder})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/outpace-config-version.cmake DESTINATION ${package_folder})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/outpace.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

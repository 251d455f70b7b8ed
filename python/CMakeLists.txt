if(NOT nanobind_FOUND)
  return()
endif()

# The build folder holds a package that can be imported as it is, made of links to the sources.
set(package ${CMAKE_CURRENT_BINARY_DIR}/outpace)
file(GLOB package_files RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/outpace CONFIGURE_DEPENDS outpace/*.py outpace/*.pyi
     outpace/py.typed)
file(GLOB old_links ${package}/*.py ${package}/*.pyi)
file(REMOVE ${package}/py.typed ${old_links})
file(MAKE_DIRECTORY ${package})
foreach(name ${package_files} _torch)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/outpace/${name} ${package}/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/lib ${package}/lib SYMBOLIC)
# PyTorch finds its back ends through entry points, which pip has not written for this folder.
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/outpace_build-0.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: outpace-build\nVersion: 0\n")
file(WRITE ${metadata}/entry_points.txt "[torch_dynamo_backends]\noutpace = outpace.pytorch:backend\n")

# The binding sees nothing but the public headers. nanobind has the stable ABI from Python 3.12 on.
file(GLOB sources CONFIGURE_DEPENDS binding/*.cpp)
nanobind_add_module(outpace_python STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN outpace ${sources})
target_link_libraries(outpace_python PRIVATE outpace_library)
add_dependencies(outpace_python outpace_triton)
set_target_properties(outpace_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package}
                                                INSTALL_RPATH $ORIGIN/lib BUILD_RPATH_USE_ORIGIN ON)

# tools/repair_wheel.py adds the libraries that these need.
set(for_wheel COMPONENT wheel EXCLUDE_FROM_ALL)
install(DIRECTORY outpace DESTINATION . ${for_wheel} PATTERN __pycache__ EXCLUDE)
install(TARGETS outpace_python LIBRARY DESTINATION outpace ${for_wheel})
install(TARGETS outpace_library outpace_triton LIBRARY DESTINATION outpace/lib ${for_wheel} NAMELINK_SKIP)

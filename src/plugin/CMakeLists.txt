outpace_module(plugin outpace_engine ${CMAKE_DL_LIBS})
target_include_directories(outpace_plugin PUBLIC ${PROJECT_SOURCE_DIR}/include)

# Runs while a wheel is installed. It copies the libraries that `bundled_for` needs, other than those that
# every Linux has, beside it, and their licences where the system says which they are.
file(GET_RUNTIME_DEPENDENCIES LIBRARIES ${bundled_for} RESOLVED_DEPENDENCIES_VAR libraries
     PRE_EXCLUDE_REGEXES "^(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+)\\.so.*)$")
set(folder $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/outpace/lib)
file(MAKE_DIRECTORY ${folder}/licenses)
foreach(library ${libraries})
  cmake_path(GET library FILENAME name)
  file(REAL_PATH ${library} real_file) # a wheel cannot hold links
  file(COPY_FILE ${real_file} ${folder}/${name})
  execute_process(COMMAND dpkg-query --search ${real_file} OUTPUT_VARIABLE owner ERROR_QUIET)
  string(REGEX MATCH "^[^:]+" owner "${owner}")
  if(owner AND EXISTS /usr/share/doc/${owner}/copyright)
    file(COPY_FILE /usr/share/doc/${owner}/copyright ${folder}/licenses/${owner}.txt)
  endif()
endforeach()

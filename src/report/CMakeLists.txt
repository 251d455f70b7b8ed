outpace_module(report outpace_verify outpace_simplify)
# Optimizing nlohmann-json takes longer than every report that it will write.
set_source_files_properties(json_report.cpp PROPERTIES COMPILE_OPTIONS -O0)

# The library carries the report page, with its style sheet and script in place.
set(page ${CMAKE_CURRENT_SOURCE_DIR}/explain/page)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page}/page.html ${page}/page.css ${page}/page.js)
file(READ ${page}/page.css PAGE_STYLE)
file(READ ${page}/page.js PAGE_SCRIPT)
file(READ ${page}/page.html page_html)
string(CONFIGURE "${page_html}" page_html @ONLY)
file(CONFIGURE OUTPUT generated/report_page.inc CONTENT "R\"outpace_page(@page_html@)outpace_page\"\n" @ONLY)
target_include_directories(outpace_report PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

# Writes OUTPUT, which defines kernel_headers() with the text of each file in HEADERS.
set(entries "")
foreach(header IN LISTS HEADERS)
  get_filename_component(name ${header} NAME)
  file(READ ${header} text)
  string(APPEND entries "      {\"${name}\", R\"outpace_header(${text})outpace_header\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"cuda/lower/tactic.h\"

const std::vector<outpace::cuda::KernelHeader>& outpace::cuda::kernel_headers() {
  static const std::vector<KernelHeader> headers = {
${entries}  };
  return headers;
}
")

#pragma once

#include <string>
#include <string_view>

// Says what a file is and what to do about it, once it has failed to parse as what was wanted. Each text is a
// clause, such as "it is a Git LFS pointer; fetch the file with 'git lfs pull'".
namespace outpace::onnx {

std::string why_not_a_model(std::string_view bytes);

// Nothing, for bytes of no known kind.
std::string why_not_a_tensor(std::string_view bytes);

// Nothing, unless the bytes are what a failed download or checkout leaves in place of any file.
std::string why_not_fetched(std::string_view bytes);

}  // namespace outpace::onnx

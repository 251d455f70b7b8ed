#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace outpace::cli {

// Rows of red, green and blue bytes, upright.
struct Picture {
  static constexpr int64_t kColours = 3;

  int64_t height = 0, width = 0;
  std::vector<uint8_t> pixels;
};

bool is_picture_name(const std::string& path);  // by its ending

// A JPEG or a PNG file, told apart by content. Transparency is dropped.
Picture read_picture(const std::string& path);

// Bilinear, and antialiased where it shrinks.
Picture resized(const Picture& picture, int64_t height, int64_t width);

// The same pixels in the middle of another size, which crops them or surrounds them with grey.
Picture centred(const Picture& picture, int64_t height, int64_t width);

}  // namespace outpace::cli

#include "picture.h"

#include <libexif/exif-data.h>
#include <png.h>
#include <turbojpeg.h>
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <memory>

#include "base/error.h"
#include "base/files.h"
#include "base/spelling.h"

namespace outpace::cli {
namespace {

constexpr int64_t kMostPixels = int64_t{1} << 28, kWithAlpha = 4;

uint8_t byte_at(const Picture& picture, int64_t y, int64_t x, int64_t colour) {
  return picture.pixels[(y * picture.width + x) * Picture::kColours + colour];
}

size_t pixel_count(int64_t height, int64_t width) {
  if (static_cast<double>(height) * static_cast<double>(width) > kMostPixels)
    fail(ErrorKind::bad_input, "an image of {}x{} pixels is too large", height, width);
  return height * width;
}

template <typename ByteAt>
Picture picture_of(int64_t height, int64_t width, const ByteAt& byte) {
  Picture picture{height, width};
  picture.pixels.reserve(pixel_count(height, width) * Picture::kColours);
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      for (int64_t colour = 0; colour < Picture::kColours; ++colour)
        picture.pixels.push_back(byte(y, x, colour));
    }
  }
  return picture;
}

Picture decode_png(std::string_view file) {
  png_image image{.version = PNG_IMAGE_VERSION};
  const std::unique_ptr<png_image, decltype(&png_image_free)> owner(&image, png_image_free);
  if (png_image_begin_read_from_memory(&image, file.data(), file.size()) == 0)
    fail(ErrorKind::bad_input, "{}", image.message);
  image.format = PNG_FORMAT_RGBA;
  image.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  std::vector<uint8_t> bytes(pixel_count(image.height, image.width) * kWithAlpha);
  if (png_image_finish_read(&image, nullptr, bytes.data(), 0, nullptr) == 0)
    fail(ErrorKind::bad_input, "{}", image.message);
  return picture_of(image.height, image.width, [&](int64_t y, int64_t x, int64_t colour) {
    return bytes[(y * image.width + x) * kWithAlpha + colour];
  });
}

// A file of inks holds them inverted, so a colour is the product of its own and the black.
Picture decode_jpeg(std::string_view file) {
  const std::unique_ptr<void, decltype(&tjDestroy)> decoder(tjInitDecompress(), tjDestroy);
  const auto check = [&](int status) {
    if (status != 0) fail(ErrorKind::bad_input, "{}", tjGetErrorStr2(decoder.get()));
  };
  const auto* start = reinterpret_cast<const uint8_t*>(file.data());
  int width = 0, height = 0, sampling = 0, colours = 0;
  check(tjDecompressHeader3(decoder.get(), start, file.size(), &width, &height, &sampling, &colours));
  const bool has_inks = colours == TJCS_CMYK || colours == TJCS_YCCK;
  std::vector<uint8_t> bytes(pixel_count(height, width) * kWithAlpha);
  check(tjDecompress2(decoder.get(), start, file.size(), bytes.data(), width, 0, height,
                      has_inks ? TJPF_CMYK : TJPF_RGBA, TJFLAG_ACCURATEDCT));
  return picture_of(height, width, [&](int64_t y, int64_t x, int64_t colour) {
    const uint8_t* pixel = &bytes[(y * width + x) * kWithAlpha];
    return static_cast<uint8_t>((pixel[colour] * pixel[3] + UINT8_MAX / 2) / UINT8_MAX);
  });
}

// EXIF's number, from 1 to 8, for how a camera was held.
int orientation_of(std::string_view file) {
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> exif(
      exif_data_new_from_data(reinterpret_cast<const uint8_t*>(file.data()), file.size()), exif_data_unref);
  const ExifEntry* entry =
      exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  return entry != nullptr && entry->size >= 2
             ? exif_get_short(entry->data, exif_data_get_byte_order(exif.get()))
             : 1;
}

Picture upright(const Picture& stored, int orientation) {
  const bool swaps = orientation >= 5 && orientation <= 8;
  const bool from_right = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  return picture_of(swaps ? stored.width : stored.height, swaps ? stored.height : stored.width,
                    [&](int64_t y, int64_t x, int64_t colour) {
                      if (swaps) std::swap(y, x);
                      return byte_at(stored, from_bottom ? stored.height - 1 - y : y,
                                     from_right ? stored.width - 1 - x : x, colour);
                    });
}

// Gives each row a new length, and makes it a column.
Picture rows_resized_and_turned(const Picture& picture, int64_t length) {
  const double step = static_cast<double>(picture.width) / static_cast<double>(length),
               reach = std::max(step, 1.0);
  return picture_of(length, picture.height, [&](int64_t position, int64_t row, int64_t colour) {
    const double centre = (static_cast<double>(position) + 0.5) * step - 0.5;
    double sum = 0, weights = 0;
    for (int64_t x = std::max<int64_t>(std::llround(centre - reach), 0);
         x <= std::min<int64_t>(std::llround(centre + reach), picture.width - 1); ++x) {
      const double weight = std::max(1 - std::abs(static_cast<double>(x) - centre) / reach, 0.0);
      sum += weight * byte_at(picture, row, x, colour);
      weights += weight;
    }
    return static_cast<uint8_t>(std::lround(sum / weights));
  });
}

}  // namespace

bool is_picture_name(const std::string& path) {
  const std::string ending = lowercase(std::filesystem::path(path).extension().string());
  return ending == ".jpg" || ending == ".jpeg" || ending == ".png";
}

Picture read_picture(const std::string& path) {
  const Bytes file = map_file(path);
  try {
    return file.view.starts_with("\x89PNG") ? decode_png(file.view)
                                            : upright(decode_jpeg(file.view), orientation_of(file.view));
  } catch (const Error& error) {
    fail(ErrorKind::bad_input, "cannot read '{}' as a JPEG or PNG image: {}", path, error.what());
  }
}

Picture resized(const Picture& picture, int64_t height, int64_t width) {
  return rows_resized_and_turned(rows_resized_and_turned(picture, width), height);
}

Picture centred(const Picture& picture, int64_t height, int64_t width) {
  constexpr uint8_t kGrey = 114;  // as YOLO pads
  const int64_t top = (picture.height - height) / 2, left = (picture.width - width) / 2;
  return picture_of(height, width, [&](int64_t y, int64_t x, int64_t colour) {
    const bool is_inside =
        y + top >= 0 && y + top < picture.height && x + left >= 0 && x + left < picture.width;
    return is_inside ? byte_at(picture, y + top, x + left, colour) : kGrey;
  });
}

}  // namespace outpace::cli

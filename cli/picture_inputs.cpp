#include "picture_inputs.h"

#include <fmt/ranges.h>
#include <algorithm>
#include <cmath>
#include <filesystem>

#include "base/error.h"
#include "picture.h"

namespace outpace::cli {
namespace {

constexpr const char* kWhatTakesPictures =
    "that needs floats or uint8, with 1 or 3 channels before or after a height and a width";

// An open extent is negative.
struct Layout {
  int64_t batch, channels, height, width;
  bool is_channels_last;
};

std::optional<Layout> find_layout(const onnx::ValueInfo& port, const InputShapes& declared) {
  const std::optional<DType> dtype = onnx::dtype_of(port.type);
  if (!dtype || !(is_float(*dtype) || dtype == DType::u8) || !port.dims || port.dims->size() < 3 ||
      port.dims->size() > 4)
    return std::nullopt;
  Shape shape;
  for (const onnx::Dim& dim : *port.dims) shape.push_back(dim.extent);
  const auto given = declared.find(declared.contains(port.name) ? port.name : "");
  if (given != declared.end() && given->second.size() == shape.size()) shape = given->second;
  if (shape.size() == 3) shape.insert(shape.begin(), 1);
  if (std::ranges::count(shape, 0) > 0) return std::nullopt;
  const auto holds_colours = [](int64_t extent) { return extent == 1 || extent == Picture::kColours; };
  if (holds_colours(shape[1])) return Layout{shape[0], shape[1], shape[2], shape[3], false};
  if (holds_colours(shape[3])) return Layout{shape[0], shape[3], shape[1], shape[2], true};
  if (shape[1] < 0 && shape[3] < 0) return Layout{shape[0], Picture::kColours, shape[2], shape[3], false};
  return std::nullopt;
}

Layout layout_of(const onnx::ValueInfo& port, const PictureRecipe& recipe) {
  if (const std::optional<Layout> layout = find_layout(port, recipe.shapes)) return *layout;
  fail(ErrorKind::bad_input, "input '{}' cannot take a picture: {}.", port.name, kWhatTakesPictures);
}

double ratio(int64_t to, int64_t from) { return static_cast<double>(to) / static_cast<double>(from); }

int64_t scaled(int64_t extent, double factor) {
  return std::max<int64_t>(std::llround(static_cast<double>(extent) * factor), 1);
}

Picture fitted(const Picture& picture, const Layout& layout, const std::string& fit) {
  if (fit == "stretch") return resized(picture, layout.height, layout.width);
  const double down = ratio(layout.height, picture.height), across = ratio(layout.width, picture.width);
  const double factor = fit == "crop" ? std::max(down, across) : std::min(down, across);
  return centred(resized(picture, scaled(picture.height, factor), scaled(picture.width, factor)),
                 layout.height, layout.width);
}

// As ITU-R BT.601 weighs the colours.
double brightness(const uint8_t* colours) {
  return std::round(0.299 * colours[0] + 0.587 * colours[1] + 0.114 * colours[2]);
}

}  // namespace

std::vector<std::string> pictures_at(const std::string& path) {
  std::error_code unreadable;
  if (!std::filesystem::is_directory(path, unreadable))
    return is_picture_name(path) ? std::vector{path} : std::vector<std::string>();
  std::vector<std::string> paths;
  for (const auto& entry : std::filesystem::directory_iterator(path, unreadable)) {
    if (is_picture_name(entry.path()) && !entry.path().filename().string().starts_with('.'))
      paths.push_back(entry.path());
  }
  std::ranges::sort(paths);
  return paths;
}

const onnx::ValueInfo& picture_port(const Signature& signature, const std::vector<NamedTensor>& given) {
  for (const onnx::ValueInfo& port : signature.inputs()) {
    if (find_layout(port, {}) && std::ranges::count(given, port.name, &NamedTensor::name) == 0) return port;
  }
  fail(ErrorKind::bad_input, "no input is left that takes a picture: {}.", kWhatTakesPictures);
}

int64_t batch_of(const onnx::ValueInfo& port, const PictureRecipe& recipe) {
  return std::max<int64_t>(layout_of(port, recipe).batch, 1);
}

Tensor picture_batch(const std::vector<std::string>& paths, const onnx::ValueInfo& port,
                     const PictureRecipe& recipe) {
  Layout layout = layout_of(port, recipe);
  if (layout.batch < 0) layout.batch = std::ssize(paths);
  if (std::ssize(paths) > layout.batch) {
    fail(ErrorKind::bad_input,
         "input '{}' takes a batch of {}, and there are {} pictures. Give one, or a folder as --samples.",
         port.name, layout.batch, paths.size());
  }
  std::vector<Picture> pictures;
  for (const std::string& path : paths) {
    const Picture picture = read_picture(path);
    if (layout.height < 0 && layout.width < 0) layout.height = picture.height;
    if (layout.width < 0) layout.width = scaled(picture.width, ratio(layout.height, picture.height));
    if (layout.height < 0) layout.height = scaled(picture.height, ratio(layout.width, picture.width));
    pictures.push_back(fitted(picture, layout, recipe.fit));
  }
  const DType dtype = onnx::dtype_of(port.type).value();
  const PixelScaling scaling = dtype == DType::u8 ? PixelScaling{.white = UINT8_MAX} : recipe.scaling;
  const std::vector<double> factors = scaling.factors(layout.channels),
                            shifts = scaling.shifts(layout.channels);
  const int64_t pixels = layout.height * layout.width, size = pixels * layout.channels;
  Shape shape = layout.is_channels_last ? Shape{layout.height, layout.width, layout.channels}
                                        : Shape{layout.channels, layout.height, layout.width};
  if (port.dims->size() > shape.size()) shape.insert(shape.begin(), layout.batch);
  const Tensor batch(DType::f32, shape);
  for (int64_t i = 0; i < batch.size(); ++i) {
    const int64_t pixel = layout.is_channels_last ? i % size / layout.channels : i % pixels;
    const int64_t channel = layout.is_channels_last ? i % layout.channels : i % size / pixels;
    const uint8_t* colours = &pictures[i / size % std::ssize(pictures)].pixels[pixel * Picture::kColours];
    const double byte =
        layout.channels == 1 ? brightness(colours) : colours[recipe.is_bgr ? 2 - channel : channel];
    batch.data<float>()[i] = static_cast<float>(byte * factors[channel] + shifts[channel]);
  }
  return batch.converted(dtype);
}

std::string describe(const onnx::ValueInfo& port, const PictureRecipe& recipe) {
  const Layout layout = layout_of(port, recipe);
  const PixelScaling& scaling = recipe.scaling;
  const std::string values =
      port.type == onnx::element_type_of(DType::u8)
          ? "bytes"
          : fmt::format("(0 to {:g} - {:g}) / {:g}", scaling.white, fmt::join(scaling.means, ","),
                        fmt::join(scaling.deviations, ","));
  return fmt::format(
      "pictures go to input '{}' in {}, as {}, and any resizing is bilinear and by {}. --white, --mean, "
      "--std, --bgr and --fit change that.",
      port.name, layout.channels == 1 ? "grey" : (recipe.is_bgr ? "BGR" : "RGB"), values, recipe.fit);
}

}  // namespace outpace::cli

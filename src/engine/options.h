#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/environment.h"
#include "engine/float32_nodes.h"
#include "passes/optimize.h"
#include "plan/backend.h"

namespace outpace {

namespace onnx {
class CustomOperators;
struct NamedTensor;
struct Source;
}  // namespace onnx

enum class DeviceKind : uint8_t { automatic, cpu, cuda };

std::string_view name_of(DeviceKind kind);

struct DeviceChoice {
  DeviceKind kind = DeviceKind::automatic;
  int ordinal = 0;
  std::string target = environment("OUTPACE_TARGET");  // an older GPU that this one is to stand in for
};

// Shapes by input name. The empty name stands for the input of a model that has only one. Those of a call
// also tell which overridable inputs it gives, so each choice of them has a plan of its own.
using InputShapes = std::map<std::string, Shape>;

// All the shapes from one set to another. Both name the same inputs.
struct ShapeRange {
  InputShapes lowest, highest;

  bool holds(const InputShapes& shapes) const;
  bool operator==(const ShapeRange&) const = default;
};

// Passes the tactics whose names contain the text of OUTPACE_TACTIC. It is empty if that is not set.
TacticFilter filter_from_environment();

enum class Quantization : uint8_t { int8, fp8 };

std::string_view name_of(Quantization type);
std::optional<Quantization> find_quantization(std::string_view name);

using Sample = std::vector<onnx::NamedTensor>;  // the inputs of one run, as Signature::bind takes them

// What is left unset comes from the engine file, if the model does, and otherwise from the device.
struct EngineOptions {
  DeviceChoice device;
  int threads = 0;  // of the CPU back end; zero for all usable cores
  std::optional<Precision> precision;
  std::vector<InputShapes> shapes;  // each is planned and tuned ahead of its use
  std::set<std::string> disabled;   // among optimization_names()
  bool tune = true;
  DiskCache cache;
  Progress progress;                       // only called while the engine is being constructed
  Float32Nodes float32;                    // an engine file's are added
  bool check_precision = true;             // for build_engine
  std::shared_ptr<const Backend> backend;  // if set, it is used and no device is opened
  std::shared_ptr<const onnx::CustomOperators> operators;  // if set, they replace the Source's
  std::optional<uint64_t> seed;            // of the calls' random numbers; without one, they never repeat
  bool poisons_padding = false;            // as in onnx::Padding
  std::vector<ShapeRange> ranges;          // whose capacity plans are built ahead
  int64_t plan_memory = int64_t{1} << 30;  // the budget, in bytes, for what is kept of undeclared shapes
  TacticFilter tactic_filter = filter_from_environment();
  Dither dither = Dither::none;
  // build_engine calibrates a float model for this. To an engine it only says what its Source was made for.
  std::optional<Quantization> quantization;
  double max_error = 0.2;  // of a calibrated model, relative to the spread of its outputs
  std::function<std::vector<Sample>(const onnx::Source&)> read_samples;  // for build_engine; may be empty
};

// The parsers take any letter case, and fail with the accepted forms.

DeviceChoice parse_device(std::string_view text);                   // auto, cpu, cuda or cuda:N
void set_precision(std::string_view text, EngineOptions& options);  // or the quantization
std::optional<Precision> find_precision(std::string_view name);
uint64_t parse_seed(std::string_view text);
Shape parse_shape(std::string_view text);  // 1x3x224x224, 1,3,224,224, [1, 3, 224, 224] or scalar

// Each text is [NAME:]SHAPE. The k-th shape given for a name belongs to the k-th set, and a name that
// is given once belongs to every set. An extent may be a range, as in 1..32x128.
std::vector<ShapeRange> parse_shape_ranges(const std::vector<std::string>& texts);
std::vector<InputShapes> parse_shape_sets(const std::vector<std::string>& texts);  // without ranges

// Adds it to the options' shapes if it holds only one set, and otherwise to their ranges.
void declare(ShapeRange range, EngineOptions& options);

std::string range_text(const Shape& lowest, const Shape& highest);

}  // namespace outpace

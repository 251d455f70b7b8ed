#include "trtexec_flags.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/spelling.h"
#include "command.h"

namespace outpace::cli::trtexec {
namespace {

enum class Treatment : uint8_t { used, noted, refused };

// Names are apart by spaces, and end in '=' if they need a value.
struct FlagGroup {
  Treatment treatment;
  std::string_view names, explanation;
};

// TensorRT's parser adds such layers, which are no nodes of the model.
constexpr std::string_view kLayerOfTheParser = "ONNXTRT_";
constexpr std::string_view kPluginFlags = "plugins= staticPlugins= dynamicPlugins=";

constexpr FlagGroup kFlagGroups[] = {
    {Treatment::used, "onnx= saveEngine= loadEngine= skipInference buildOnly device=", "Model"},
    {Treatment::used,
     "fp16 bf16 int8 fp8 calib= noTF32 best layerPrecisions= layerOutputTypes= precisionConstraints=",
     "Precision"},
    {Treatment::used,
     "shapes= minShapes= optShapes= maxShapes= loadInputs= inputIOFormats= outputIOFormats=", "Inputs"},
    {Treatment::used, kPluginFlags, "Plug-ins"},
    {Treatment::used, "builderOptimizationLevel= noBuilderCache", "Build"},
    {Treatment::used, "warmUp= duration= iterations= avgRuns= percentile= idleTime=", "Timing"},
    {Treatment::used, "infStreams= streams= noDataTransfers includeDataTransfers", "Mode"},
    {Treatment::used, "verbose dumpProfile dumpLayerInfo dumpOutput help", "Log"},
    {Treatment::used, "exportTimes= exportProfile= exportOutput= exportLayerInfo=", "Files"},
    {Treatment::noted, "workspace= memPoolSize=", "Outpace sizes its scratch memory itself"},
    {Treatment::noted, "timingCacheFile= noCompilationCache",
     "tactics are cached in the folder that 'outpace env' shows"},
    {Treatment::noted, "useCudaGraph noCudaGraph", "a GPU always runs the model as one CUDA graph"},
    {Treatment::noted, "useSpinWait noSpinWait threads exposeDMA sleepTime= useManagedMemory",
     "Outpace chooses how the host waits and copies"},
    {Treatment::noted, "separateProfileRun", "layers are always timed in a run of their own"},
    {Treatment::noted, "profilingVerbosity= nvtxMode=", "layer information is always detailed"},
    {Treatment::noted, "stronglyTyped explicitBatch",
     "the model's types and shapes hold unless a flag says otherwise"},
    {Treatment::noted,
     "tacticSources= avgTiming= minTiming= maxAuxStreams=", "Outpace chooses kernels and streams itself"},
    {Treatment::noted, "versionCompatible vc hardwareCompatibilityLevel= excludeLeanRuntime",
     "an engine file opens in any later release and on any device"},
    {Treatment::noted, "refit", "any engine can be refitted"},
    {Treatment::noted, "preview= allowGPUFallback directIO", "it concerns TensorRT alone"},
    {Treatment::noted, "sparsity=", "weights are multiplied as they are"},
    {Treatment::noted, "profile= useProfile=", "the last shapes given are used, and any others run too"},
    {Treatment::refused, "int4", "make the weights with 'outpace quantize --int4-weights'"},
    {Treatment::refused, "useDLACore=", "it needs TensorRT"},
    {Treatment::refused, "batch= maxBatch=", "the batch is part of the shapes; use --shapes"},
};

// Separators between single quotes are text.
std::vector<std::string> split_outside_quotes(std::string_view text, char separator) {
  std::vector<std::string> parts(1);
  bool quoted = false;
  for (const char letter : text) {
    quoted ^= letter == '\'';
    if (letter == separator && !quoted) {
      parts.emplace_back();
    } else {
      parts.back() += letter;
    }
  }
  return parts;
}

std::pair<std::string, std::string> name_and_value(const std::string& flag, const std::string& item) {
  const size_t colon = item.rfind(':');
  if (colon == std::string::npos) fail(ErrorKind::bad_input, "--{} takes NAME:VALUE, not '{}'.", flag, item);
  std::string name = item.substr(0, colon);
  if (name.size() >= 2 && name.starts_with('\'') && name.ends_with('\''))
    name = name.substr(1, name.size() - 2);
  return {name, item.substr(colon + 1)};
}

// A part with no name goes on with the value before it, as in x:1,3,224,224.
std::vector<std::string> named_items(std::string_view list) {
  std::vector<std::string> items;
  for (const std::string& part : split_outside_quotes(list, ',')) {
    if (items.empty() || part.find(':') != std::string::npos) {
      items.push_back(part);
    } else {
      items.back() += "," + part;
    }
  }
  return items;
}

bool matches_wildcard(std::string_view pattern, std::string_view name) {
  const size_t star = pattern.find('*');
  return star != std::string_view::npos && name.size() + 1 >= pattern.size() &&
         name.starts_with(pattern.substr(0, star)) && name.ends_with(pattern.substr(star + 1));
}

}  // namespace

Flags::Flags(const std::vector<std::string>& words) {
  std::map<std::string, const FlagGroup*> groups;
  std::vector<std::string> known;
  for (const FlagGroup& group : kFlagGroups) {
    for (const std::string& name : split_outside_quotes(group.names, ' ')) {
      groups["--" + name] = &group;
      if (group.treatment != Treatment::refused) known.push_back("--" + name.substr(0, name.find('=')));
    }
  }
  for (const std::string& word : words) {
    const std::string flag = word == "-h" ? "--help" : word.substr(0, word.find('='));
    const std::string value = word.substr(std::min(word.size(), flag.size() + 1));
    const bool needs_value = groups.contains(flag + "=");
    const auto found = groups.find(needs_value ? flag + "=" : flag);
    if (found == groups.end())
      fail(ErrorKind::bad_input, "unknown flag '{}'. {}", flag, suggest_among(flag, known));
    const auto& [treatment, names, explanation] = *found->second;
    if (treatment == Treatment::refused)
      fail(ErrorKind::bad_input, "{} is not supported: {}.", flag, explanation);
    if (needs_value && value.empty()) fail(ErrorKind::bad_input, "{0} needs a value, as in {0}=VALUE.", flag);
    if (!needs_value && !value.empty()) fail(ErrorKind::bad_input, "{} takes no value.", flag);
    if (names == kPluginFlags)
      std::ranges::copy(split_outside_quotes(value, ','), std::back_inserter(plugins_));
    if (treatment == Treatment::noted)
      notes_.push_back(fmt::format("{} has no effect: {}.", flag, explanation));
    values_[flag.substr(2)] = value;
  }
  if (text("sparsity") == "force")
    fail(ErrorKind::bad_input, "--sparsity=force is not supported: it would change the weights.");
  const bool constrained = has("precisionConstraints") && text("precisionConstraints") != "none";
  if ((has("layerPrecisions") || has("layerOutputTypes")) && !constrained)
    notes_.emplace_back(
        "the precisions of layers have no effect without --precisionConstraints=obey or prefer.");
}

std::string Flags::help() {
  std::string text =
      "Builds and times a model with Outpace, taking trtexec's flags.\n\n"
      "Usage: outpace trtexec --onnx=MODEL [--FLAG[=VALUE]...]\n\n";
  for (const auto& [treatment, names, explanation] : kFlagGroups) {
    const std::string flags = "--" + joined(split_outside_quotes(names, ' '), " --");
    text += treatment == Treatment::used
                ? fmt::format("{:<11}{}\n", explanation, flags)
                : fmt::format("{:<11}{}: {}\n", treatment == Treatment::noted ? "No effect" : "Refused",
                              flags, explanation);
  }
  return text +
         "\nExamples:\n  outpace trtexec --onnx=m.onnx --saveEngine=m.trt --fp16\n"
         "  outpace trtexec --loadEngine=m.trt --shapes=input:8x3x224x224 --exportTimes=times.json\n";
}

std::string Flags::text(const std::string& name) const { return has(name) ? values_.at(name) : ""; }

double Flags::amount(const std::string& name, double fallback) const {
  return has(name) ? parse_amount("--" + name, text(name)) : fallback;
}

int Flags::count(const std::string& name, int fallback, int least, int most) const {
  const double given = amount(name, fallback);
  if (given < least || given > most || given != std::floor(given)) {
    fail(ErrorKind::bad_input, "--{} takes a whole number from {} to {}, not '{}'.", name, least, most,
         text(name));
  }
  return static_cast<int>(given);
}

std::vector<double> Flags::percentiles() const {
  std::vector<double> percents;
  for (const std::string& part :
       split_outside_quotes(has("percentile") ? text("percentile") : "90,95,99", ',')) {
    if (percents.emplace_back(parse_amount("--percentile", part)) > 100) {
      fail(ErrorKind::bad_input, "--percentile takes numbers from 0 to 100, not '{}'.", part);
    }
  }
  return percents;
}

std::map<std::string, std::string> Flags::by_input(const std::string& name,
                                                   const Signature& signature) const {
  std::map<std::string, std::string> values;
  if (!has(name)) return values;
  for (const std::string& item : named_items(text(name))) {
    const auto [pattern, value] = name_and_value(name, item);
    bool matched = signature.has_input(pattern);
    if (matched) {
      values[pattern] = value;  // wins over any wildcard
      continue;
    }
    for (const std::string& input : signature.input_names()) {
      if (!matches_wildcard(pattern, input)) continue;
      values.emplace(input, value);
      matched = true;
    }
    if (!matched) {
      fail(ErrorKind::bad_input, "--{} names '{}', which is not an input. {}", name, pattern,
           suggest_among(pattern, signature.input_names()));
    }
  }
  return values;
}

std::set<std::string> Flags::float32_layers() const {
  const std::string constraints = has("precisionConstraints") ? text("precisionConstraints") : "none";
  if (constraints == "none") return {};
  if (constraints != "obey" && constraints != "prefer")
    fail(ErrorKind::bad_input, "--precisionConstraints takes none, obey or prefer, not '{}'.", constraints);
  std::set<std::string> layers;
  for (const std::string flag : {"layerPrecisions", "layerOutputTypes"}) {
    if (!has(flag)) continue;
    for (const std::string& item : split_outside_quotes(text(flag), ',')) {
      const auto [layer, types] = name_and_value(flag, item);
      for (const std::string& type : split_outside_quotes(types, '+')) {
        if (type == "fp32") {
          if (!layer.starts_with(kLayerOfTheParser)) layers.insert(layer);
        } else if ((type != "fp16" && type != "bf16") || !(has(type) || has("best"))) {
          fail(ErrorKind::bad_input,
               "--{} cannot give '{}' the type '{}'. Use fp32, or the engine's precision.", flag, layer,
               type);
        }
      }
    }
  }
  return layers;
}

// One format stands for all ports, and otherwise there is one for each, in order. Alternatives are joined by
// '+'.
std::map<std::string, std::string> Flags::formats(const std::string& name,
                                                  const std::vector<onnx::ValueInfo>& ports) const {
  if (!has(name)) return {};
  const std::vector<std::string> items = split_outside_quotes(text(name), ',');
  if (items.size() != 1 && items.size() != ports.size())
    fail(ErrorKind::bad_input, "--{} takes one format, or one for each of the {} tensors.", name,
         ports.size());
  std::map<std::string, std::string> formats;
  for (size_t index = 0; index < items.size(); ++index) {
    const std::string format = items[index].substr(0, items[index].find('+'));
    const bool keeps_integers =
        items.size() == ports.size() && format == onnx::name_of(ports[index].type) + ":chw";
    if (!keeps_integers) formats[items.size() == 1 ? "" : ports[index].name] = format;
  }
  return formats;
}

InputShapes Flags::shapes(const std::string& name, const Signature& signature) const {
  InputShapes given;
  for (const auto& [input, shape] : by_input(name, signature)) given[input] = parse_shape(shape);
  return signature.checked(given);
}

}  // namespace outpace::cli::trtexec

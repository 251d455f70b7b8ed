#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/sections.h"
#include "engine/options.h"
#include "onnx/format/source.h"

namespace outpace {

struct SavedPrograms {
  InputShapes shapes;        // of every input
  std::vector<Bytes> blobs;  // of its segments, from Program::compiled_blob()
};

// What an engine file holds besides its model. Names are text, since another release may have written them.
struct SavedBuild {
  int format_version = kEngineFormatVersion;
  std::string release, device_kind, device_name, precision;
  std::set<std::string> disabled;
  bool tuned = true;
  std::vector<SavedPrograms> programs;
  Float32Nodes float32;
  std::set<std::string> custom_operators;  // the full names of those that the model uses
  std::vector<ShapeRange> ranges;
  std::map<std::string, Bytes> kernels;  // of the ranges' programs, from Program::kernel_code()
  std::optional<Quantization> quantization;
  bool has_new_weights = false;  // for which it has not been checked; no file holds this
};

struct ModelFile {
  onnx::Source source;
  std::optional<SavedBuild> saved;  // if it was an engine file
};

constexpr const char* kModelInFolder = "model.onnx";

// Reads an ONNX file or an engine file, told apart by content, or the model.onnx of a folder.
// Weights stay in private copies of their files.
ModelFile read_model_file(const std::string& path);

// The same from memory. External data is looked for under `folder`, and refused if that is empty.
ModelFile read_model_bytes(const Bytes& bytes, const std::string& folder);

// How an engine file holds promotions. A section with another tag is passed over.
void write_promotions(const Promotions& promotions, std::vector<SectionToWrite>& sections);
void read_promotion(const Section& section, Promotions& promotions);

std::vector<SectionToWrite> engine_file_sections(const onnx::Source& source, const SavedBuild& build);

}  // namespace outpace

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/device.h"
#include "engine/model_file.h"

// Each setting comes from the caller, else from the engine file, else from the device.
namespace outpace {

// Adds the file's disabled optimizations and pins, and at its own precision its promotions. Takes its shapes
// if `options` has none.
void inherit_options(const SavedBuild& saved, EngineOptions& options);

// An engine that was built for the CPU stays there unless the caller asks for a GPU.
OpenDevice choose_device(const EngineOptions& options, const std::optional<SavedBuild>& saved,
                         std::vector<std::string>& notes);

// Fails if the device lacks a precision that the caller asks for, but not one that the file does.
Precision choose_precision(const EngineOptions& options, const std::optional<SavedBuild>& saved,
                           const Backend& backend);

}  // namespace outpace

#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "base/statistics.h"
#include "build/accuracy.h"
#include "engine/outline.h"

// What the JSON reports share. Few files should include it, because it is slow to compile.
namespace outpace {

using Json = nlohmann::ordered_json;

// ONNX does not hold names to UTF-8, and JSON does. Numbers that are not finite become null.
std::string serialized(const Json& json);

Json text_or_null(const std::string& text);
Json sync_json(const HostSync& sync);
Json tensor_json(const TensorInfo& tensor);
Json output_json(const OutputCheck& check);
Json distribution_json(const Distribution& distribution);

template <typename Item, typename Convert>
Json array_of(const std::vector<Item>& items, const Convert& convert) {
  Json array = Json::array();
  for (const Item& item : items) array.push_back(convert(item));
  return array;
}

}  // namespace outpace

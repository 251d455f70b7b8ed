#pragma once

#include <outpace/operator.h>

#include <deque>
#include <string>
#include <vector>

#include "onnx/import/custom_operators.h"

namespace outpace::plugin {

// A copy of a node's attributes in the C API's terms. It refuses those that have none, such as a subgraph.
class Attributes {
 public:
  explicit Attributes(const onnx::AttributeViews& views);
  Attributes(const Attributes&) = delete;
  Attributes& operator=(const Attributes&) = delete;

  const std::vector<outpace_attribute>& get() const { return attributes_; }
  Fingerprint fingerprint_fields() const;  // equal for equal names and values

 private:
  struct Storage {
    std::string name;
    std::vector<float> floats;
    std::vector<int64_t> ints;
    std::vector<std::string> strings;
    std::vector<const char*> string_pointers;
    std::vector<size_t> string_sizes;
    Tensor elements;
    outpace_tensor tensor = {};
  };

  static outpace_attribute_kind store(const onnx::Attribute& value, Storage& storage);
  static outpace_attribute describe(outpace_attribute_kind kind, Storage& storage);

  std::deque<Storage> storage_;
  std::vector<outpace_attribute> attributes_;
};

}  // namespace outpace::plugin

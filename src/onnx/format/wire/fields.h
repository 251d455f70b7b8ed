#pragma once

#include <protozero/pbf_reader.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace outpace::onnx::wire {

// Steps through the fields of one message. Throws protozero::exception where the bytes are malformed,
// which includes a field that is not encoded as its accessor expects.
class Fields {
 public:
  explicit Fields(std::string_view message) : reader_(message.data(), message.size()) {}

  bool next();  // skips the current field if it was not read
  uint32_t number() const { return reader_.tag(); }

  int64_t integer();
  float real();
  std::string_view bytes();
  std::string text() { return std::string(bytes()); }

  // A repeated field arrives one element at a time or packed.
  void append_integers(std::vector<int64_t>& values);
  void append_fixed(std::string& little_endian, int element_size);

 private:
  void consume(protozero::pbf_wire_type expected);
  bool is_packed() const { return reader_.wire_type() == protozero::pbf_wire_type::length_delimited; }

  protozero::pbf_reader reader_;
  bool unread_ = false;
};

}  // namespace outpace::onnx::wire

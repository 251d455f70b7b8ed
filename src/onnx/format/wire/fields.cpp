#include "onnx/format/wire/fields.h"

#include <bit>

namespace outpace::onnx::wire {

static_assert(std::endian::native == std::endian::little, "tensors are used in the byte order of the file");

using protozero::pbf_wire_type;

bool Fields::next() {
  if (unread_) reader_.skip();
  unread_ = reader_.next();
  return unread_;
}

void Fields::consume(pbf_wire_type expected) {
  if (reader_.wire_type() != expected) throw protozero::unknown_pbf_wire_type_exception();
  unread_ = false;
}

int64_t Fields::integer() {
  consume(pbf_wire_type::varint);
  return reader_.get_int64();
}

float Fields::real() {
  consume(pbf_wire_type::fixed32);
  return reader_.get_float();
}

std::string_view Fields::bytes() {
  consume(pbf_wire_type::length_delimited);
  const protozero::data_view view = reader_.get_view();
  return {view.data(), view.size()};
}

void Fields::append_integers(std::vector<int64_t>& values) {
  if (!is_packed()) {
    values.push_back(integer());
    return;
  }
  const std::string_view packed = bytes();
  const char* end = packed.data() + packed.size();
  for (const char* position = packed.data(); position != end;) {
    values.push_back(static_cast<int64_t>(protozero::decode_varint(&position, end)));
  }
}

void Fields::append_fixed(std::string& little_endian, int element_size) {
  if (is_packed()) {
    little_endian += bytes();
    return;
  }
  consume(element_size == 4 ? pbf_wire_type::fixed32 : pbf_wire_type::fixed64);
  const uint64_t bits = element_size == 4 ? reader_.get_fixed32() : reader_.get_fixed64();
  little_endian.append(reinterpret_cast<const char*>(&bits), element_size);
}

}  // namespace outpace::onnx::wire

#pragma once

#include <ranges>
#include <tuple>
#include <variant>

#include "base/hash.h"

namespace outpace {

// Turns values into bytes that tell them apart. A struct is taken field by field, so a new field cannot be
// overlooked. A class says what counts with a member `fingerprint_fields()`.
class FingerprintWriter {
 public:
  template <typename... Parts>
  void write(const Parts&... parts) {
    (write_one(parts), ...);
  }
  Fingerprint finish() const { return hash_bytes(bytes_); }

 private:
  template <typename T>
  void write_one(const T& part) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      bytes_.append(reinterpret_cast<const char*>(&part), sizeof part);
    } else if constexpr (std::is_convertible_v<T, std::string_view>) {
      write(std::string_view(part).size());
      bytes_ += part;
    } else if constexpr (requires { part.fingerprint_fields(); }) {
      write(part.fingerprint_fields());
    } else if constexpr (std::ranges::sized_range<T>) {
      write(part.size());
      for (const auto& element : part) write(element);
    } else if constexpr (requires { *part; }) {  // an optional or a pointer
      write(static_cast<bool>(part));
      if (part) write(*part);
    } else if constexpr (requires { part.index(); }) {
      std::visit([&](const auto& alternative) { write(part.index(), alternative); }, part);
    } else if constexpr (requires { std::tuple_size<T>::value; }) {
      std::apply([&](const auto&... fields) { write(fields...); }, part);
    } else if constexpr (!std::is_empty_v<T>) {
      write_struct(part);
    }
  }

  // It has as many fields as it takes initializers.
  template <typename T>
  void write_struct(const T& part) {
    if constexpr (requires { T{{}, {}, {}, {}, {}, {}}; }) {
      const auto& [a, b, c, d, e, f] = part;
      write(a, b, c, d, e, f);
    } else if constexpr (requires { T{{}, {}, {}, {}, {}}; }) {
      const auto& [a, b, c, d, e] = part;
      write(a, b, c, d, e);
    } else if constexpr (requires { T{{}, {}, {}, {}}; }) {
      const auto& [a, b, c, d] = part;
      write(a, b, c, d);
    } else if constexpr (requires { T{{}, {}, {}}; }) {
      const auto& [a, b, c] = part;
      write(a, b, c);
    } else if constexpr (requires { T{{}, {}}; }) {
      const auto& [a, b] = part;
      write(a, b);
    } else {
      const auto& [a] = part;
      write(a);
    }
  }

  std::string bytes_;
};

template <typename... Parts>
Fingerprint fingerprint_of(const Parts&... parts) {
  FingerprintWriter writer;
  writer.write(parts...);
  return writer.finish();
}

}  // namespace outpace

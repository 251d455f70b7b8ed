#include "engine/random_keys.h"

#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "onnx/import/random_key.h"

namespace outpace {
namespace {

uint64_t seed_from_system() {
  uint64_t seed = 0;
  if (getentropy(&seed, sizeof(seed)) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot get a random seed from the system");
  return seed;
}

}  // namespace

// Without a seed, each call asks for its own. One that was kept would be copied by a fork.
Tensor RandomKeys::next(Draws draws) {
  if (draws == Draws::fixed) return onnx::fixed_random_key();
  return onnx::random_key(seed_ ? *seed_ : seed_from_system(), calls_++);
}

}  // namespace outpace

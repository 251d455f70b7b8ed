#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "fuzz/choices.h"

// What the fuzzer and the replay of its findings share. See docs/development.md.
namespace outpace::fuzz {

// Makes a variant of `input`, perhaps with parts of `other`, which may be empty.
using Mutator = std::string (*)(std::string_view input, std::string_view other, Choices& choose);

struct Target {
  std::string_view name;
  void (*take)(std::string_view input);
  Mutator mutate = nullptr;  // for a format in which few changes of single bytes get far
};

// The one that `--target=NAME` names. Exits with the list of names if there is none.
const Target& chosen_target(int argc, const char* const* argv);

// "accepted", or the message of the refusal. Aborts on what a user would see as an internal error.
std::string outcome_of(const std::function<void()>& action);

// Aborts unless a property holds that no input may break.
void expect(bool holds, std::string_view what);

// A path at which `content` can be read, until the next call.
std::string as_file(std::string_view content);

void take_model(std::string_view input);
void take_engine(std::string_view input);
void take_tensors(std::string_view input);
void take_options(std::string_view input);
void take_profile(std::string_view input);

std::string mutate_model(std::string_view input, std::string_view other, Choices& choose);
std::string mutate_engine(std::string_view input, std::string_view other, Choices& choose);

}  // namespace outpace::fuzz

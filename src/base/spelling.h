#pragma once

#include <string>
#include <string_view>
#include <vector>

// Words for messages.
namespace outpace {

std::string lowercase(std::string_view text);

std::string joined(const std::vector<std::string>& parts, std::string_view separator = ", ");

// "a, b, c and 5 more".
std::string first_few(std::vector<std::string> names);

// "1 step" or "2 steps".
std::string counted(size_t count, std::string_view noun);

// "Did you mean 'x'? ", or nothing if no choice is near.
std::string guess_among(std::string_view given, const std::vector<std::string>& choices);

// What follows the refusal of `given`: "Did you mean 'x'? The choices are: x, y."
std::string suggest_among(std::string_view given, const std::vector<std::string>& choices);

}  // namespace outpace

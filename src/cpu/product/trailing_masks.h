#pragma once

#include "plan/plan.h"

// The epilogue of a padded plan often stores a number in place of its padding. A block of sums is best
// finished without that, and the few elements that are masked are then overwritten.
namespace outpace::cpu {

Region without_trailing_masks(const Region& epilogue);
std::vector<Region> fills_of_trailing_masks(const Region& epilogue, const Plan& plan);

}  // namespace outpace::cpu

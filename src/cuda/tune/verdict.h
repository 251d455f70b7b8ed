#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cuda/lower/tactic.h"

// The decisions of the tuner, as functions of plain data.
namespace outpace::cuda {

// The order in which to take candidates without measuring: as proposed, with last resorts last.
std::vector<int> untuned_order(const std::vector<Candidate>& candidates);

// How often to repeat a step in a timed graph, so that the graph's own launch hardly counts.
int repetitions_for(double microseconds);

// Ranges of elements that stand for a whole buffer: all of a small one, else evenly spaced pieces
// that include its start and its end.
struct Piece {
  int64_t start, count;
};
std::vector<Piece> sample_pieces(int64_t elements);

// The L2 distance of two tensors relative to the larger. Places where both hold NaN or the same
// infinity do not count; where only one does, that counts as an error of a typical element's size.
// For bytes it is the share of them that differ, in which a difference of one counts little.
double relative_error(const Tensor& first, const Tensor& second);

// The relative error up to which two correct tactics may differ in a buffer of this type.
double tolerance(Precision precision, DType dtype);

struct Entrant {
  std::string name;  // its first word is its family
  double microseconds;
};

struct Verdict {
  std::optional<int> winner;  // nothing if no result is confirmed
  std::vector<int> wrong;     // those found to differ from the winner
};

// The fastest entrant whose result another confirms. Members of a family share their mistakes, so
// the witness must be of another family if there is one. A lone entrant wins unconfirmed.
Verdict judge(const std::vector<Entrant>& entrants, const std::function<bool(int, int)>& agree);

constexpr size_t kMostRunnersUp = 3;

// The entrants that agree with the winner and are nearly as fast, the fastest first.
std::vector<int> runners_up(const std::vector<Entrant>& entrants, int winner,
                            const std::function<bool(int, int)>& agree);

// Whether a rival beats the incumbent by more than noise. `take_turn` times both, and gives the rival's time
// over the incumbent's.
bool is_clearly_faster(const std::function<double()>& take_turn);

}  // namespace outpace::cuda

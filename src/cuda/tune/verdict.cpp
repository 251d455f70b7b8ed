#include "cuda/tune/verdict.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace outpace::cuda {
namespace {

std::vector<int> first_integers(size_t count) {
  std::vector<int> integers(count);
  std::iota(integers.begin(), integers.end(), 0);
  return integers;
}

std::vector<int> fastest_first(const std::vector<Entrant>& entrants) {
  std::vector<int> order = first_integers(entrants.size());
  std::ranges::stable_sort(order, {}, [&](int index) { return entrants[index].microseconds; });
  return order;
}

std::string family_of(const Entrant& entrant) { return entrant.name.substr(0, entrant.name.find(' ')); }

std::vector<int> witnesses_of(const std::vector<Entrant>& entrants, int subject) {
  std::vector<int> relatives, strangers;
  for (int other = 0; other < entrants.size(); ++other) {
    if (other == subject) continue;
    (family_of(entrants[other]) == family_of(entrants[subject]) ? relatives : strangers).push_back(other);
  }
  return strangers.empty() ? relatives : strangers;
}

// Halves convert quickly only to float32.
Tensor as_doubles(const Tensor& tensor) {
  return (is_half(tensor.dtype()) ? tensor.converted(DType::f32) : tensor).converted(DType::f64);
}

// A last digit can move a quantized value to the next step, however few steps it is from zero.
double share_of_differing_bytes(const Tensor& first, const Tensor& second) {
  constexpr double kWeightOfOneStep = 0.05;
  double differing = 0;
  for (int64_t index = 0; index < first.size(); ++index) {
    const double steps = std::abs(first.real_at(index) - second.real_at(index));
    differing += steps > 1 ? 1 : steps * kWeightOfOneStep;
  }
  return differing / static_cast<double>(std::max<int64_t>(first.size(), 1));
}

}  // namespace

std::vector<int> untuned_order(const std::vector<Candidate>& candidates) {
  std::vector<int> order = first_integers(candidates.size());
  std::stable_partition(order.begin(), order.end(),
                        [&](int index) { return !candidates[index].last_resort; });
  return order;
}

int repetitions_for(double microseconds) {
  constexpr double kGraphMicroseconds = 200, kFewest = 3, kMost = 20;
  return static_cast<int>(
      std::clamp(std::ceil(kGraphMicroseconds / std::max(microseconds, 1.0)), kFewest, kMost));
}

std::vector<Piece> sample_pieces(int64_t elements) {
  constexpr int64_t kPieces = 16, kPieceElements = 4096;
  if (elements <= kPieces * kPieceElements) return {{0, elements}};
  std::vector<Piece> pieces;
  for (int64_t piece = 0; piece < kPieces; ++piece) {
    pieces.push_back({(elements - kPieceElements) * piece / (kPieces - 1), kPieceElements});
  }
  return pieces;
}

double relative_error(const Tensor& first, const Tensor& second) {
  if (is_byte(first.dtype())) return share_of_differing_bytes(first, second);
  const Tensor firsts = as_doubles(first), seconds = as_doubles(second);
  double distance = 0, first_norm = 0, second_norm = 0, finite = 0, mismatched = 0;
  for (int64_t index = 0; index < first.size(); ++index) {
    const double a = firsts.data<double>()[index], b = seconds.data<double>()[index];
    if (std::isfinite(a) && std::isfinite(b)) {
      distance += (a - b) * (a - b);
      first_norm += a * a;
      second_norm += b * b;
      ++finite;
    } else if (a != b && !(std::isnan(a) && std::isnan(b))) {
      ++mismatched;
    }
  }
  const double of_finite = distance > 0 ? distance / std::max(first_norm, second_norm) : 0;
  return std::sqrt(of_finite + (mismatched > 0 ? mismatched / (mismatched + finite) : 0));
}

double tolerance(Precision precision, DType dtype) {
  if (precision == Precision::bf16 || dtype == DType::bf16) return 3e-2;
  if (precision != Precision::fp32 || dtype == DType::f16) return 5e-3;
  return 1e-4;
}

Verdict judge(const std::vector<Entrant>& entrants, const std::function<bool(int, int)>& agree) {
  if (entrants.size() == 1) return {0, {}};
  std::set<int> unconfirmed;
  for (const int subject : fastest_first(entrants)) {
    std::set<int> suspects = unconfirmed;
    for (const int witness : witnesses_of(entrants, subject)) {
      if (agree(subject, witness)) {
        std::erase_if(suspects, [&](int suspect) { return agree(subject, suspect); });
        return {subject, {suspects.begin(), suspects.end()}};
      }
      suspects.insert(witness);
    }
    unconfirmed.insert(subject);
  }
  return {};
}

std::vector<int> runners_up(const std::vector<Entrant>& entrants, int winner,
                            const std::function<bool(int, int)>& agree) {
  // Its neighbours can change a step's time by this share, and by the time of a kernel's start.
  constexpr double kShare = 0.12, kMicroseconds = 1;
  const double slowest = entrants[winner].microseconds * (1 + kShare) + kMicroseconds;
  std::vector<int> found;
  for (const int other : fastest_first(entrants)) {
    if (found.size() == kMostRunnersUp || entrants[other].microseconds > slowest) break;
    if (other != winner && agree(winner, other)) found.push_back(other);
  }
  return found;
}

bool is_clearly_faster(const std::function<double()>& take_turn) {
  constexpr int kTurns = 4;
  constexpr double kLeastGain = 0.001;
  double total = 0;
  for (int turn = 0; turn < kTurns; ++turn) {
    const double ratio = take_turn();
    if (!(ratio < 1)) return false;
    total += ratio;
  }
  return total / kTurns < 1 - kLeastGain;
}

}  // namespace outpace::cuda

#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "cuda/lower/tactic_writer.h"

namespace outpace::cuda {

// The Region with loop `loop` stepping by vectors, and a new last loop over each vector's `lanes`
// elements. Accesses to the lanes beyond the loop's end are guarded.
Region with_lanes(const Region& region, int loop, int lanes);

inline bool always(int /*instruction*/) { return true; }  // an Emitter::Selection

// Writes a Region's instructions as CUDA statements, for a skeleton to place. The Region's last loop
// is the lanes of one thread; the skeleton defines `Index` and the other counters, i0, i1 and so on.
//
// Loads that need no other value, or only settled ones, are fetched apart from the arithmetic, into members
// of structs, so that a skeleton can issue them early.
class Emitter {
 public:
  using Selection = std::function<bool(int)>;

  Emitter(Region region, KernelWriter& kernel);

  const Region& region() const { return region_; }
  bool has_lanes(int instruction) const { return has_lanes_[instruction]; }
  bool is_vector_access(int instruction) const;
  // Whether it follows from settled memory alone, as a row of a table does that an input picks.
  bool is_settled(int instruction) const { return is_settled_[instruction]; }
  std::string index_type() const;
  std::vector<int> instructions_of(Code code) const;

  // The members of a struct that holds the selected loads, the statements that fill `holder` with
  // them, and the registers that it takes. Later code reads those loads from `holder`.
  std::string members(const Selection& selected) const;
  std::string fetch(const Selection& selected, const std::string& holder);
  int registers(const Selection& selected) const;
  // In place of fetching a load without lanes, puts a value that is at hand into its member.
  std::string forward(int load, const std::string& holder, const std::string& value);

  // Statements for the selected instructions among `targets` and what they need. Reductions are left
  // to the skeleton. A result instruction reads the array `result`.
  std::string compute(const std::vector<int>& targets, const Selection& selected);

  std::string value(int instruction);       // an expression, in lane `l` if it has lanes
  std::string element_of(int instruction);  // likewise, the memory that a load or store accesses
  std::string for_lanes() const;            // the head of a loop over `l`

 private:
  // Where a number stands in an index. Equal uses share an argument, so the compiler shares their arithmetic.
  // Numbers that only happen to be equal must not, or each such coincidence would be another kernel.
  struct Use {
    enum class Role : uint8_t { addend, factor, divisor };
    BufferId buffer;
    Role role;
    int64_t value;
    Index subject;  // what it is added to, multiplies or divides

    bool operator<(const Use& other) const {
      return std::tie(buffer, role, value, subject) <
             std::tie(other.buffer, other.role, other.value, other.subject);
    }
  };

  std::vector<int> fetchable(const Selection& selected) const;
  bool has_lanes(const Index& index) const;
  std::string text(const Index& index, BufferId buffer);
  std::string text(const Guard& guard, BufferId buffer);
  std::string text(const Index::Term& term, BufferId buffer);
  std::string text(const Atom& atom, BufferId buffer);
  std::string number(Use use);
  std::string constant(int instruction);
  Index in_lane(const Index& index, int lane) const;
  DType type_in_memory(int instruction) const;
  std::string pointer_of(int instruction);
  std::string holder_type(int instruction) const;
  std::string access(int instruction, const std::string& whole, const std::string& by_lane);
  std::string load(int instruction, const std::string& destination);
  std::string vector_store(const Instruction& target, const std::string& address);
  bool may_contract(int product) const;
  bool counts_steps(int instruction) const;
  std::string store(int instruction);
  std::optional<std::string> unpacking(const Instruction& difference);
  bool may_be_nan(int instruction) const;
  std::optional<std::string> round_trip(const Instruction& source);
  std::string expression(int instruction);

  Region region_;
  KernelWriter& kernel_;
  int lane_, lanes_;
  std::vector<bool> has_lanes_, is_settled_;
  std::vector<std::string> holders_, constants_;
  std::map<Use, std::string> numbers_;
};

}  // namespace outpace::cuda

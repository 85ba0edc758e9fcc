#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cuda/codegen/affine.h"
#include "dnn/graph/tensor_type.h"

namespace sednn::gpu {

// A value in generated code: one variable, or an array with an entry per lane.
struct Lanes {
  std::string name;
  bool varies = false;

  // Inside EACH_LANE, where `l` is the lane.
  std::string at_lane() const { return varies ? name + "[l]" : name; }
};

// Writes the body of a kernel, and does its index arithmetic.
//
// A thread handles several consecutive elements at once, its lanes. The lane is
// a variable like any other, so an offset in which its factor is 1 shows that
// one wide access serves all. Where lanes would part ways, in a division or a
// branch, `lanes_diverge` is set and the caller starts over with fewer.
class CodeWriter {
 public:
  CodeWriter(int lanes, bool sizes_vary, bool wide_indices)
      : variables_{{"l", lanes}},
        scopes_(1),
        sizes_vary_(sizes_vary),
        wide_indices_(wide_indices) {}

  bool wide_indices() const { return wide_indices_; }

  int lanes() const { return static_cast<int>(variables_[kLane].extent); }
  Affine lane() const { return lanes() > 1 ? Affine::Variable(kLane) : 0; }
  Index InLane(Index index, int l) const;
  // For the code from here on, which must define `kLanes` to match.
  void SetLanes(int lanes) { variables_[kLane].extent = lanes; }
  bool lanes_diverge() const { return lanes_diverge_; }
  void RequireUniform(bool uniform) { lanes_diverge_ |= !uniform; }
  // Until it is called with "", lanes are taken to stay together where they
  // seldom part, as at the end of a long row. If they do, the code jumps there.
  void SpeculateUntil(std::string label) { escape_ = std::move(label); }
  const std::string& code() const { return code_; }

  template <typename... Parts>
  void Line(const Parts&... parts) {
    absl::StrAppend(&code_, std::string(2 * scopes_.size(), ' '), parts...,
                    "\n");
  }
  // Starts a block after `header`. What is remembered inside ends with it.
  void Open(std::string_view header);
  void Close(std::string_view suffix = "");
  std::string NewName(std::string_view prefix);

  // An existing C++ variable, or a new one, whose value is in [0, extent).
  Affine Existing(std::string name, int64_t extent);
  Affine Declare(std::string_view expression, int64_t extent);
  // Opens a loop from 0 to `extent`.
  Affine OpenLoop(int64_t extent);

  // An `Int`: a literal or, where sizes vary, a parameter of the kernel.
  std::string Size(int64_t size) const;
  // A parameter of its own, so that no text depends on which sizes are equal.
  std::string Argument(int64_t value);
  // The values of the parameters `size0` and so on.
  const Dims& sizes() const { return sizes_; }

  std::string Text(const Affine& index) const;
  static int64_t LaneFactor(const Affine& index);
  // Whether `index` is a multiple of `n` in lane 0.
  static bool IsMultiple(const Affine& index, int64_t n);

  // `index` must not be negative when the code runs.
  std::pair<Affine, Affine> DivMod(const Affine& index, int64_t divisor);
  // Splits a position among dims laid out in `order`; row-major without one.
  Index Split(Affine position, const Dims& dims, Dims order = {});
  // As `Split`, for lane `l` alone, so it never diverges.
  Index SplitInLane(const Affine& position, int l, const Dims& dims,
                    const Dims& order);
  // What `DivMod` would leave, for a variable `quotient` that is known to be
  // its result. The remainder is below `extent`.
  Affine Remainder(const Affine& index, int64_t divisor, const Affine& quotient,
                   int64_t extent);
  // The same index, with the parts of each earlier division put together again.
  Affine Rejoined(const Affine& index) const;
  // `extent - 1 - index`, the same in all lanes.
  Affine Reversed(const Affine& index, int64_t extent);
  // A C++ condition for `low <= index < high`, the same in all lanes.
  std::string Within(const Affine& index, int64_t low, int64_t high);

  const Lanes* Recall(int value, const Index& index) const;
  void Remember(int value, const Index& index, Lanes lanes);
  // Also for code that computes lane by lane.
  void RememberEachLane(int value, const Index& index, const Lanes& all);

 protected:
  size_t depth() const { return scopes_.size(); }

 private:
  static constexpr int kLane = 0;

  struct Variable {
    std::string name;
    int64_t extent;
  };

  struct Scope {
    std::map<std::pair<int, Index>, Lanes> values;
    std::map<std::pair<Affine, int64_t>, std::pair<Affine, Affine>> divisions;
  };

  // As `Size`, but a small one, such as a lane or a tap, is always a literal.
  std::string Factor(int64_t factor) const;
  int64_t Max(const Affine& index) const;
  std::pair<Affine, Affine> EmitDivMod(const Affine& index, int64_t divisor);

  bool Speculates(const Affine& index, int64_t length) const;

  std::vector<Variable> variables_;
  std::vector<Scope> scopes_;
  bool sizes_vary_;
  bool wide_indices_;
  mutable Dims sizes_;
  mutable std::map<int64_t, size_t> shared_sizes_;  // To their positions.
  std::string code_;
  std::string escape_;
  int names_ = 0;
  bool lanes_diverge_ = false;
};

// The sum of each entry times its stride.
Affine Offset(const Index& index, const Dims& strides);
Index Sum(Index a, const Index& b);

}  // namespace sednn::gpu

#include "cuda/codegen/code_writer.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "dnn/graph/strides.h"

namespace sednn::gpu {
namespace {

// The most lanes, and the longest loop that is unrolled whole.
constexpr int64_t kSmall = 16;
// Keeps a kernel's parameters within the 4 KiB that every GPU allows.
constexpr size_t kMaxSizes = 128;

// A warp takes both paths at a border, so speculation pays only in long rows.
constexpr int64_t kShortestSpeculation = 1024;

// `index` as quotient * divisor + rest, by its factors alone.
std::pair<Affine, Affine> SplitFactors(const Affine& index, int64_t divisor) {
  Affine quotient = index.constant / divisor;
  Affine rest = index.constant % divisor;
  for (const auto& [variable, factor] : index.terms) {
    if (factor % divisor == 0) {
      quotient.terms[variable] = factor / divisor;
    } else {
      rest.terms[variable] = factor;
    }
  }
  return {quotient, rest};
}

}  // namespace

Affine Offset(const Index& index, const Dims& strides) {
  Affine offset;
  for (size_t i = 0; i < index.size(); ++i)
    offset = offset + index[i] * strides[i];
  return offset;
}

Index Sum(Index a, const Index& b) {
  for (size_t i = 0; i < a.size(); ++i) a[i] = a[i] + b[i];
  return a;
}

void CodeWriter::Open(std::string_view header) {
  Line(header, " {");
  scopes_.emplace_back();
}

void CodeWriter::Close(std::string_view suffix) {
  scopes_.pop_back();
  Line("}", suffix);
}

std::string CodeWriter::NewName(std::string_view prefix) {
  return absl::StrCat(prefix, names_++);
}

Index CodeWriter::InLane(Index index, int l) const {
  for (Affine& at : index) at = at + (lane() * -1 + l) * LaneFactor(at);
  return index;
}

Affine CodeWriter::Existing(std::string name, int64_t extent) {
  if (extent == 1) return 0;
  variables_.push_back({std::move(name), extent});
  return Affine::Variable(static_cast<int>(variables_.size()) - 1);
}

Affine CodeWriter::Declare(std::string_view expression, int64_t extent) {
  const std::string name = NewName("n");
  if (extent > 1) Line("const Int ", name, " = ", expression, ";");
  return Existing(name, extent);
}

Affine CodeWriter::OpenLoop(int64_t extent) {
  const std::string name = NewName("n");
  Line(extent <= kSmall ? "#pragma unroll" : "#pragma unroll 8");
  Open(absl::StrFormat("for (Int %1$s = 0; %1$s < %2$s; ++%1$s)", name,
                       Factor(extent)));
  return Existing(name, extent);
}

std::string CodeWriter::Size(int64_t size) const {
  if (!sizes_vary_ || sizes_.size() >= kMaxSizes)
    return absl::StrCat("Int(", size, ")");
  const auto [known, fresh] = shared_sizes_.try_emplace(size, sizes_.size());
  if (fresh) sizes_.push_back(size);
  return absl::StrCat("size", known->second);
}

std::string CodeWriter::Argument(int64_t value) {
  sizes_.push_back(value);
  return absl::StrCat("size", sizes_.size() - 1);
}

std::string CodeWriter::Factor(int64_t factor) const {
  return std::abs(factor) > kSmall ? Size(factor)
                                   : absl::StrCat("Int(", factor, ")");
}

std::string CodeWriter::Text(const Affine& index) const {
  std::vector<std::string> parts;
  for (const auto& [variable, factor] : index.terms) {
    const std::string& name = variables_[variable].name;
    parts.push_back(factor == 1 ? name
                                : absl::StrCat(name, " * ", Factor(factor)));
  }
  if (index.constant != 0 || parts.empty()) {
    parts.push_back(Factor(index.constant));
  }
  return absl::StrJoin(parts, " + ");
}

int64_t CodeWriter::LaneFactor(const Affine& index) {
  const auto term = index.terms.find(kLane);
  return term == index.terms.end() ? 0 : term->second;
}

bool CodeWriter::IsMultiple(const Affine& index, int64_t n) {
  return index.constant % n == 0 &&
         std::ranges::all_of(index.terms, [&](const auto& term) {
           return term.first == kLane || term.second % n == 0;
         });
}

int64_t CodeWriter::Max(const Affine& index) const {
  int64_t max = index.constant;
  for (const auto& [variable, factor] : index.terms) {
    max += factor * (variables_[variable].extent - 1);
  }
  return max;
}

std::pair<Affine, Affine> CodeWriter::EmitDivMod(const Affine& index,
                                                 int64_t divisor) {
  const std::pair key = {index, divisor};
  for (const Scope& scope : scopes_) {
    if (scope.divisions.contains(key)) return scope.divisions.at(key);
  }
  // Even among wide indices, most quotients fit in 32 bits, and are far cheaper
  // so.
  const std::string_view type =
      wide_indices_ && std::max(Max(index), divisor) <= UINT32_MAX ? "unsigned("
                                                                   : "UInt(";
  const std::string dividend = absl::StrCat(type, Text(index), ")");
  const std::string by = absl::StrCat(type, Size(divisor), ")");
  const Affine quotient =
      Declare(absl::StrCat(dividend, " / ", by),
              std::max<int64_t>(Max(index), 0) / divisor + 1);
  const Affine rest = Declare(absl::StrCat(dividend, " % ", by), divisor);
  return scopes_.back().divisions[key] = {quotient, rest};
}

bool CodeWriter::Speculates(const Affine& index, int64_t length) const {
  return !escape_.empty() && LaneFactor(index) == 1 &&
         length >= kShortestSpeculation;
}

std::pair<Affine, Affine> CodeWriter::DivMod(const Affine& index,
                                             int64_t divisor) {
  if (divisor == 1) return {index, 0};
  // With a negative constant, the parts could be negative on their own.
  const auto [whole, rest] = index.constant >= 0
                                 ? SplitFactors(index, divisor)
                                 : std::pair<Affine, Affine>(0, index);
  if (rest.constant >= 0 && Max(rest) < divisor) return {whole, rest};
  if (LaneFactor(rest) == 0) {
    const auto [quotient, remainder] = EmitDivMod(rest, divisor);
    return {whole + quotient, remainder};
  }
  if (LaneFactor(rest) != 1 || divisor % lanes() != 0 ||
      !IsMultiple(rest, lanes())) {
    if (!Speculates(rest, divisor)) {
      lanes_diverge_ = true;
      return {0, 0};
    }
    const auto [quotient, remainder] = EmitDivMod(rest + lane() * -1, divisor);
    const int64_t extent = divisor - lanes() + 1;
    Line("if (", Text(remainder), " >= ", Size(extent), ") goto ", escape_,
         ";");
    variables_[remainder.terms.begin()->first].extent = extent;
    return {whole + quotient, remainder + lane()};
  }
  const auto [quotient, remainder] =
      DivMod(SplitFactors(rest, lanes()).first, divisor / lanes());
  return {whole + quotient, remainder * lanes() + lane()};
}

Index CodeWriter::Split(Affine position, const Dims& dims, Dims order) {
  if (order.empty()) order = RowMajorOrder(static_cast<int>(dims.size()));
  std::erase_if(order, [&](int64_t axis) { return dims[axis] == 1; });
  Index index(dims.size());
  for (const int64_t axis : std::views::reverse(order)) {
    if (axis == order.front()) {
      index[axis] = position;
    } else {
      std::tie(position, index[axis]) = DivMod(position, dims[axis]);
    }
  }
  return index;
}

// The lanes share the outer axes, from where they divide the inner ones.
Index CodeWriter::SplitInLane(const Affine& position, int l, const Dims& dims,
                              const Dims& order) {
  Dims outer = dims;
  Dims inner(dims.size(), 1);
  for (const int64_t axis : std::views::reverse(order)) {
    if (Product(inner) % lanes() != 0) std::swap(inner[axis], outer[axis]);
  }
  const auto [quotient, rest] = Product(outer) == 1
                                    ? std::pair(Affine(), position)
                                    : DivMod(position, Product(inner));
  return Sum(Split(quotient, outer, order),
             Split(InLane({rest}, l)[0], inner, order));
}

Affine CodeWriter::Remainder(const Affine& index, int64_t divisor,
                             const Affine& quotient, int64_t extent) {
  const Affine rest = Declare(
      absl::StrCat(Text(index), " - (", Text(quotient * divisor), ")"), extent);
  scopes_.back().divisions[{index, divisor}] = {quotient, rest};
  return rest;
}

Affine CodeWriter::Rejoined(const Affine& index) const {
  const auto factor_of = [&](const Affine& variable) -> int64_t {
    if (variable.terms.empty()) return 0;
    const auto term = index.terms.find(variable.terms.begin()->first);
    return term == index.terms.end() ? 0 : term->second;
  };
  for (const Scope& scope : scopes_) {
    for (const auto& [division, parts] : scope.divisions) {
      const auto& [dividend, divisor] = division;
      const auto& [quotient, rest] = parts;
      const int64_t factor = factor_of(rest);
      if (factor > 0 && factor_of(quotient) == factor * divisor)
        return Rejoined(index + (quotient * divisor + rest) * -factor +
                        dividend * factor);
    }
  }
  return index;
}

Affine CodeWriter::Reversed(const Affine& index, int64_t extent) {
  RequireUniform(LaneFactor(index) == 0);
  return Declare(absl::StrCat(Factor(extent - 1), " - (", Text(index), ")"),
                 extent);
}

std::string CodeWriter::Within(const Affine& index, int64_t low, int64_t high) {
  if (index.constant >= low && Max(index) < high) return "true";
  const auto inside = [&](int64_t l) {
    Affine shifted = index + (l - low);
    shifted.terms.erase(kLane);
    const std::string size = Size(high - low);
    return absl::StrCat("UInt(", Text(shifted), ") < UInt(", size, ")");
  };
  const bool uniform = LaneFactor(index) == 0 ||
                       (LaneFactor(index) == 1 && IsMultiple(index, lanes()) &&
                        low % lanes() == 0 && high % lanes() == 0);
  if (!uniform && Speculates(index, high - low)) {
    const std::string last = inside(lanes() - 1);
    Line("if ((", inside(0), ") != (", last, ")) goto ", escape_, ";");
  } else {
    RequireUniform(uniform);
  }
  return inside(0);
}

const Lanes* CodeWriter::Recall(int value, const Index& index) const {
  for (const Scope& scope : scopes_) {
    const auto known = scope.values.find({value, index});
    if (known != scope.values.end()) return &known->second;
  }
  return nullptr;
}

void CodeWriter::Remember(int value, const Index& index, Lanes lanes) {
  scopes_.back().values[{value, index}] = std::move(lanes);
}

void CodeWriter::RememberEachLane(int value, const Index& index,
                                  const Lanes& all) {
  for (int l = 0; all.varies && l < lanes(); ++l)
    Remember(value, InLane(index, l), {absl::StrCat(all.name, "[", l, "]")});
  Remember(value, index, all);
}

}  // namespace sednn::gpu

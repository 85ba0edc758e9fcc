#include "dnn/graph/size.h"

#include <algorithm>

#include "absl/numeric/int128.h"
#include "absl/strings/str_join.h"
#include "support/status.h"

namespace sednn {

struct SizeFunction {
  std::string_view name;
  absl::int128 (*apply)(absl::int128 a, absl::int128 b);
  bool divides = false;
};

namespace {

using Wide = absl::int128;

Wide FloorMod(Wide a, Wide b) { return (a % b + b) % b; }

const SizeFunction* FindSizeFunction(std::string_view name) {
  static constexpr SizeFunction kFunctions[] = {
      {"add", [](Wide a, Wide b) { return a + b; }},
      {"sub", [](Wide a, Wide b) { return a - b; }},
      {"mul", [](Wide a, Wide b) { return a * b; }},
      {"div", [](Wide a, Wide b) { return (a - FloorMod(a, b)) / b; }, true},
      {"mod", FloorMod, true},
      {"min", [](Wide a, Wide b) { return std::min(a, b); }},
      {"max", [](Wide a, Wide b) { return std::max(a, b); }},
      {"cmp_eq", [](Wide a, Wide b) { return Wide(a == b ? 1 : 0); }},
      {"cmp_neq", [](Wide a, Wide b) { return Wide(a != b ? 1 : 0); }},
      {"cmp_lt", [](Wide a, Wide b) { return Wide(a < b ? 1 : 0); }},
      {"cmp_le", [](Wide a, Wide b) { return Wide(a <= b ? 1 : 0); }},
      {"cmp_gt", [](Wide a, Wide b) { return Wide(a > b ? 1 : 0); }},
      {"cmp_ge", [](Wide a, Wide b) { return Wide(a >= b ? 1 : 0); }}};
  const auto* const found =
      std::ranges::find(kFunctions, name, &SizeFunction::name);
  return found == std::end(kFunctions) ? nullptr : found;
}

absl::StatusOr<int64_t> Compute(const SizeFunction& function, int64_t a,
                                int64_t b) {
  if (function.divides && b == 0)
    return Invalid("%s(%d, 0) divides by zero", function.name, a);
  const Wide result = function.apply(a, b);
  if (result < INT64_MIN || result > INT64_MAX)
    return Invalid("%s(%d, %d) overflows 64 bits", function.name, a, b);
  return static_cast<int64_t>(result);
}

}  // namespace

struct Size::Part {
  Kind kind;
  std::string name;
  ValueId value = kNone;
  int axis = 0;
  const SizeFunction* function = nullptr;
  Size left;
  Size right;
  int parts = 1;
  int depth = 1;
};

Size::Size(Part part) : part_(std::make_shared<Part>(std::move(part))) {}

Size Size::Named(std::string name) {
  return Size(Part{Kind::kNamed, std::move(name)});
}

Size Size::Dim(ValueId value, int axis) {
  return Size(Part{.kind = Kind::kDim, .value = value, .axis = axis});
}

absl::StatusOr<Size> Size::Call(std::string_view function, Size a, Size b) {
  const SizeFunction* const found = FindSizeFunction(function);
  if (found == nullptr) {
    return Invalid(
        "sizes have no function \"%s\"; there are dim, add, sub, mul, div, "
        "mod, min, max and the comparisons",
        function);
  }
  if (a.number() && b.number()) {
    // A failure is left for `Evaluate` to report.
    if (const auto result = Compute(*found, a.number_, b.number_); result.ok())
      return *result;
  }
  const int neutral = function == "mul" || function == "div" ? 1 : 0;
  const bool commutes = function == "add" || function == "mul";
  if (commutes && a.number() == neutral) return b;
  if ((commutes || function == "sub" || function == "div") &&
      b.number() == neutral)
    return a;

  Part call = {.kind = Kind::kCall, .function = found};
  for (const Size* operand : {&a, &b}) {
    call.parts += operand->part_ ? operand->part_->parts : 1;
    if (operand->part_)
      call.depth = std::max(call.depth, operand->part_->depth + 1);
  }
  if (call.parts > kMaxParts || call.depth > kMaxDepth)
    return Size(Part{.kind = Kind::kTooLong, .parts = kMaxParts});
  call.left = std::move(a);
  call.right = std::move(b);
  return Size(std::move(call));
}

Size::Kind Size::kind() const { return part_ ? part_->kind : Kind::kNumber; }

std::optional<int64_t> Size::number() const {
  return part_ ? std::nullopt : std::optional(number_);
}

std::string_view Size::name() const {
  return kind() == Kind::kCall ? part_->function->name : part_->name;
}

ValueId Size::value() const { return part_->value; }
int Size::axis() const { return part_->axis; }
const Size& Size::left() const { return part_->left; }
const Size& Size::right() const { return part_->right; }

absl::StatusOr<int64_t> Size::Evaluate(
    const SizeValues& named,
    absl::FunctionRef<const TensorType*(ValueId)> type_of) const {
  switch (kind()) {
    case Kind::kNumber:
      return number_;
    case Kind::kNamed: {
      const auto found = named.find(name());
      if (found != named.end()) return found->second;
      return Invalid("the size \"%s\" is not declared", name());
    }
    case Kind::kDim: {
      const TensorType* const type = type_of(value());
      if (type == nullptr) return Invalid("dim needs an earlier value");
      if (axis() >= 0 && axis() < type->rank()) return type->dims[axis()];
      return Invalid("dim: %v has no axis %d", *type, axis());
    }
    case Kind::kCall: {
      ASSIGN_OR_RETURN(const int64_t a, left().Evaluate(named, type_of));
      ASSIGN_OR_RETURN(const int64_t b, right().Evaluate(named, type_of));
      return Compute(*part_->function, a, b);
    }
    case Kind::kTooLong:
      break;
  }
  return Invalid("a size is past the limit of %d parts, nested %d deep",
                 kMaxParts, kMaxDepth);
}

std::string Size::ToString(
    absl::FunctionRef<std::string(ValueId)> name_of) const {
  switch (kind()) {
    case Kind::kNumber:
      return absl::StrCat(number_);
    case Kind::kNamed:
      return std::string(name());
    case Kind::kDim:
      return absl::StrCat("dim(", name_of(value()), ",", axis(), ")");
    case Kind::kCall:
      return absl::StrCat(name(), "(", left().ToString(name_of), ",",
                          right().ToString(name_of), ")");
    case Kind::kTooLong:
      break;
  }
  return "...";
}

Size operator+(Size a, Size b) {
  return *Size::Call("add", std::move(a), std::move(b));
}
Size operator-(Size a, Size b) {
  return *Size::Call("sub", std::move(a), std::move(b));
}
Size operator*(Size a, Size b) {
  return *Size::Call("mul", std::move(a), std::move(b));
}
Size operator/(Size a, Size b) {
  return *Size::Call("div", std::move(a), std::move(b));
}
Size operator%(Size a, Size b) {
  return *Size::Call("mod", std::move(a), std::move(b));
}

std::optional<Dims> AsNumbers(const Sizes& sizes) {
  Dims numbers;
  for (const Size& size : sizes) {
    const std::optional<int64_t> number = size.number();
    if (!number) return std::nullopt;
    numbers.push_back(*number);
  }
  return numbers;
}

std::string ToString(const Sizes& sizes,
                     absl::FunctionRef<std::string(ValueId)> name_of) {
  const auto append = [&](std::string* text, const Size& size) {
    *text += size.ToString(name_of);
  };
  return absl::StrCat("[", absl::StrJoin(sizes, ",", append), "]");
}

}  // namespace sednn

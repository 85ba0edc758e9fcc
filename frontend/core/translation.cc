#include "frontend/core/translation.h"

#include "absl/strings/ascii.h"
#include "dnn/compiler/piece/decline.h"
#include "frontend/core/nodes/kinds.h"
#include "support/status.h"

namespace sednn::frontend {
namespace {

const Spec& BlankSpec() {
  static const auto* const blank = new Spec;
  return *blank;
}

DType StoredType(const Spec& spec, DType dtype) {
  if (!IsBoolean(dtype)) return dtype;
  return spec.is_bytewise || spec.is_pass_by_value ? kBool : kB1;
}

Dims WithoutOnes(Dims dims) {
  std::erase(dims, 1);
  return dims;
}

// So that arithmetic on its dims and strides cannot overflow.
absl::Status CheckLimits(const Spec& spec) {
  RETURN_IF_ERROR(TensorType{kF32, spec.dim}.Validate());
  for (size_t i = 0; i < spec.stride.size(); ++i) {
    const int64_t size = i < spec.dim.size() ? spec.dim[i] : 1;
    if (spec.stride[i] < 0 ||
        spec.stride[i] > kMaxElements / std::max<int64_t>(size - 1, 1)) {
      return Invalid("the strides %s are negative, or too large",
                     ToString(spec.stride));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Translated> Translate(const Description& description,
                                     std::optional<DType> narrow) {
  ASSIGN_OR_RETURN(Uids uids, description.AssignUids());
  for (const TensorPtr& tensor : description.Tensors())
    RETURN_IF_ERROR(WithContext(Mention(*tensor), CheckLimits(*tensor)));
  Translation translation(description, std::move(uids), narrow);
  RETURN_IF_ERROR(translation.status());
  for (const NodeSpec& node : description.nodes)
    RETURN_IF_ERROR(translation.Add(node));
  return std::move(translation).Finish();
}

Translation::Translation(const Description& description, Uids uids,
                         std::optional<DType> narrow)
    : description_(description),
      uids_(std::move(uids)),
      narrow_(narrow),
      builder_(description.name) {}

absl::Status Translation::Add(const NodeSpec& node) {
  ASSIGN_OR_RETURN(const NodeKind* const kind, FindNodeKind(node.kind));
  builder_.Fail(kind->translate(*this, node));
  return WithContext(Mention(node), builder_.TakeStatus());
}

absl::StatusOr<Translated> Translation::Finish() && {
  if (outputs_.empty())
    return Invalid("the graph has no output; call set_output on a result");
  for (const Access& input : inputs_) result_.operands.push_back(input.spec);
  for (const Access& output : outputs_) {
    // An output that was also read is updated in place.
    const int64_t uid = output.spec->aliases.value_or(uids_.at(output.spec));
    const auto read = std::ranges::find(
        inputs_, uid, [&](const Access& in) { return uids_.at(in.spec); });
    builder_.Output(
        PortName(*output.spec), Reshaped(output.value, output.storage.dims),
        {.strides = output.storage.strides,
         .uid = FreeUid(*output.spec),
         .aliases = read == inputs_.end() ? "" : PortName(*read->spec)});
    result_.operands.push_back(output.spec);
  }
  ASSIGN_OR_RETURN(result_.graph, std::move(builder_).Build());
  return std::move(result_);
}

Value Translation::Fail(const absl::Status& error) {
  builder_.Fail(error);
  return Constant(builder_, 0);
}

const Spec& Translation::Input(const NodeSpec& node, std::string_view role) {
  if (const Spec* spec = FindRole(node.inputs, role)) return *spec;
  Fail(Invalid("needs %s", role));
  return BlankSpec();
}

DataType Translation::ComputeType(const NodeSpec& node) const {
  return node.compute_data_type == DataType::NOT_SET
             ? description_.compute_data_type
             : node.compute_data_type;
}

DType Translation::FloatType(const NodeSpec& node,
                             const std::vector<DType>& dtypes) const {
  return ComputeType(node) == DataType::DOUBLE ? kF64 : CommonFloat(dtypes);
}

DataType Translation::DeclaredType(const Spec& spec) const {
  if (spec.data_type != DataType::NOT_SET) return spec.data_type;
  return spec.is_virtual ? description_.intermediate_data_type
                         : description_.io_data_type;
}

DType Translation::TypeOf(const Spec& spec, DType unset) {
  const DataType type = DeclaredType(spec);
  if (type == DataType::NOT_SET && !spec.is_virtual) {
    Fail(Invalid("%s has no data type, and the graph no io_data_type",
                 Mention(spec)));
  }
  const absl::StatusOr<DType> given =
      type == DataType::NOT_SET ? unset : ToDType(type);
  builder_.Fail(given.status());
  const DType dtype = given.value_or(kF32);
  return spec.is_virtual && dtype == kF32 ? narrow_.value_or(kF32) : dtype;
}

Value Translation::ValueOf(const Spec& spec) {
  const auto& [value, dims] = Lookup(spec);
  return Reshaped(value, dims);
}

Value Translation::ScalarOf(const Spec& spec, DType dtype) {
  const auto& [value, dims] = Lookup(spec);
  if (Product(dims) != 1) {
    return Fail(Invalid("%s must have one element, got %s", Mention(spec),
                        ToString(dims)));
  }
  if (const auto literal = LiteralOf(spec))
    return Constant(builder_, *literal, dtype);
  return Converted(Reshaped(value, {}), dtype);
}

const Shape& Translation::ShapeOf(const Spec& spec) const {
  const auto found = result_.shapes.find(&spec);
  return found == result_.shapes.end() ? BlankSpec().inferred : found->second;
}

Layout Translation::LayoutOf(const Spec& spec) const {
  return Like(ShapeOf(spec).dim, ShapeOf(spec).stride);
}

bool Translation::IsOutput(const Spec& spec) const {
  return std::ranges::count(outputs_, &spec, &Access::spec) > 0;
}

bool Translation::IsResult(const Spec& spec) const {
  return IsOutput(spec) || (spec.is_virtual && values_.contains(&spec));
}

Value Translation::Read(const Spec& spec, const Storage& storage) {
  if (spec.is_virtual || IsOutput(spec)) {
    return Fail(Invalid("%s must be an input, or come from an earlier node",
                        Mention(spec)));
  }
  if (!result_.shapes.contains(&spec))
    Note(spec, storage.dtype, spec.dim, spec.stride);
  if (!status().ok()) return Fail(status());
  std::string name = PortName(spec);
  for (const Access& input : inputs_) {
    if (input.spec != &spec) continue;
    if (input.storage == storage) return input.value;
    name += '\'';
  }
  const Value value =
      spec.is_pass_by_value
          ? builder_.Scalar(name, storage.dtype, {.uid = FreeUid(spec)})
          : builder_.Input(name, storage.dtype, storage.dims,
                           {storage.strides, FreeUid(spec)});
  inputs_.push_back({&spec, storage, value});
  return value;
}

void Translation::Write(const Spec& spec, Value value, Dims dims,
                        std::optional<Dims> strides) {
  value = Converted(value, StoredType(spec, value.dtype()));
  outputs_.push_back(
      {&spec, {value.dtype(), std::move(dims), std::move(strides)}, value});
}

void Translation::Define(const Spec& spec, Value value, const Layout& layout,
                         Dims dims, std::optional<DType> dtype) {
  CheckDense(spec);
  if (!spec.dim.empty()) dims = spec.dim;
  if (dims.empty()) dims = value.dims();
  if (WithoutOnes(dims) != WithoutOnes(value.dims())) {
    Fail(Invalid("%s has dims %s, not %s", Mention(spec), ToString(dims),
                 ToString(value.dims())));
  }
  value = Converted(value, dtype ? *dtype : TypeOf(spec, value.dtype()));
  Keep(spec, value, layout, std::move(dims));
  if (spec.is_virtual) return;
  CheckUnordered(spec);
  Write(spec, value, ShapeOf(spec).dim, ShapeOf(spec).stride);
}

void Translation::Keep(const Spec& spec, Value value, const Layout& layout,
                       Dims dims) {
  if (dims.empty()) dims = value.dims();
  if (!values_.emplace(&spec, Unshaped{value, dims}).second)
    Fail(
        Invalid("%s is a result, so no node before may use it", Mention(spec)));
  if (!status().ok()) return;
  if (!spec.dim.empty()) dims = spec.dim;
  Note(spec, value.dtype(), dims,
       spec.stride.empty() ? layout(dims) : spec.stride);
}

void Translation::Note(const Spec& spec, DType dtype, const Dims& dims,
                       const Dims& strides) {
  if (dims.empty() || dims.size() != strides.size()) {
    Fail(
        Invalid("%s needs a stride for each of one or more dims, got %s for %s",
                Mention(spec), ToString(strides), ToString(dims)));
  } else if (spec.is_pass_by_value && (spec.is_virtual || Product(dims) != 1)) {
    Fail(Invalid(
        "%s is passed by value, as a CPU array is for a GPU, so it must have "
        "one element and not be virtual",
        Mention(spec)));
  } else if (spec.vector_count != 1) {
    Fail(Decline("%s is vectorized; give it plain dims", Mention(spec)));
  } else {
    DataType type = DeclaredType(spec);
    if (!IsComplex(type)) type = ToDataType(dtype);
    result_.shapes.emplace(&spec, Shape{type, dims, strides});
  }
}

const Translation::Unshaped& Translation::Lookup(const Spec& spec) {
  CheckDense(spec);
  if (!values_.contains(&spec)) {
    CheckUnordered(spec);
    const Value value = AddInput(spec);
    values_[&spec] = {value, spec.dim};
  }
  return values_.at(&spec);
}

Value Translation::AddInput(const Spec& spec) {
  const DType dtype = StoredType(spec, TypeOf(spec));
  if (const auto literal = LiteralOf(spec)) {
    Note(spec, dtype, spec.dim, spec.stride);
    return Constant(builder_, *literal, dtype, spec.dim);
  }
  if (spec.is_pass_by_value) return Read(spec, {dtype});
  return Read(spec, {dtype, spec.dim, spec.stride});
}

std::optional<int64_t> Translation::FreeUid(const Spec& spec) const {
  if (std::ranges::count(inputs_, &spec, &Access::spec) > 0)
    return std::nullopt;
  return uids_.at(&spec);
}

std::string Translation::PortName(const Spec& spec) const {
  return std::string(absl::StripLeadingAsciiWhitespace(
      absl::StrCat(spec.name, " (uid ", uids_.at(&spec), ")")));
}

void Translation::CheckDense(const Spec& spec) {
  if (spec.ragged_offset == nullptr) return;
  Fail(
      Decline("%s is ragged, but only attention's rows may be", Mention(spec)));
}

void Translation::CheckUnordered(const Spec& spec) {
  if (spec.reordering_type == fe::TensorReordering_t::NONE) return;
  Fail(Decline("%s has %s; only block scales may be reordered, as F8_128x4",
               Mention(spec), EnumName(spec.reordering_type)));
}

}  // namespace sednn::frontend

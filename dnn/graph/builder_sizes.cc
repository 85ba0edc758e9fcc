// The builder's part that keeps track of named sizes.
#include <algorithm>

#include "absl/strings/ascii.h"
#include "dnn/graph/builder.h"
#include "support/status.h"

namespace sednn {
namespace {

// Enough for any model, and few enough to look through.
constexpr size_t kMaxNamedSizes = 1000;

// The text form writes it bare, where these words have other meanings.
absl::Status CheckSizeName(const std::string& name, const SizeValues& taken) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || c == '_';
  };
  const std::string lower = absl::AsciiStrToLower(name);
  if (name.empty() || absl::ascii_isdigit(name[0]) ||
      !std::ranges::all_of(name, is_plain) || ParseDType(name).ok() ||
      lower == "true" || lower == "false" || lower == "inf" || lower == "nan") {
    return Invalid(
        "a size's name is a word of letters, digits and underscores, and no "
        "type or number");
  }
  if (taken.contains(name)) return Invalid("is declared twice");
  return absl::OkStatus();
}

std::string KeyOf(const Size& size) {
  return size.ToString([](ValueId id) { return absl::StrCat(id); });
}

}  // namespace

Size GraphBuilder::AddSize(NamedSize size) {
  Sizing& sizing = graph_->sizing;
  const int64_t example = size.example.value_or(size.most);
  absl::Status valid = CheckSizeName(size.name, sizing.values);
  if (size.least > example || example > size.most) {
    valid.Update(Invalid("the range [%d, %d] must hold its example, %d",
                         size.least, size.most, example));
  }
  if (sizing.named.size() == kMaxNamedSizes) {
    valid.Update(Invalid("the graph is past the limit of %d named sizes",
                         kMaxNamedSizes));
  }
  Fail(WithContext(Describe("size", size.name), valid));
  if (!status_.ok()) return 0;
  size.example = example;
  sizing.values[size.name] = named_examples_[size.name] = example;
  return Size::Named(sizing.named.emplace_back(std::move(size)).name);
}

void GraphBuilder::NameSize(std::string name, Size size) {
  Sizing& sizing = graph_->sizing;
  const absl::StatusOr<Dims> example = ExampleOf({size});
  Fail(WithContext(Describe("size", name), CheckSizeName(name, sizing.values)));
  Fail(WithContext(Describe("size", name), example.status()));
  if (!status_.ok()) return;
  sizing.values[name] = example->front();
  sizing.derived.emplace_back(std::move(name), std::move(size));
}

Size GraphBuilder::DimOf(Value x, int axis) {
  Fail(CheckOwned(x));
  if (!status_.ok()) return 0;
  const int rank = x.type().rank();
  if (axis < -rank || axis >= rank) {
    Fail(Invalid("dim: %v has no axis %d", x.type(), axis));
    return 0;
  }
  axis = (axis + rank) % rank;
  if (!Varies(x)) return x.dims()[axis];
  const ValueInfo& info = graph_->values[x.id()];
  if (info.producer != kNone) return Size::Dim(x.id(), axis);
  return graph_->sizing.inputs.at(input_positions_.at(info.name)).dims[axis];
}

void GraphBuilder::Require(Size condition) {
  if (!status_.ok()) return;
  const absl::StatusOr<Dims> holds = ExampleOf({condition});
  Fail(WithContext("require", holds.status()));
  if (!status_.ok()) return;
  if (holds->front() == 0)
    return Fail(Invalid("require: it does not hold at the sizes' examples"));
  if (!condition.number() && conditions_.insert(KeyOf(condition)).second)
    graph_->sizing.conditions.push_back(std::move(condition));
}

void GraphBuilder::RequireExample(Size size) {
  const absl::StatusOr<Dims> example = ExampleOf({size});
  Fail(example.status());
  if (example.ok())
    Require(*Size::Call("cmp_eq", std::move(size), example->front()));
}

bool GraphBuilder::Varies(Value x) const {
  if (graph_->sizing.named.empty() || x.builder() != this || x.id() == kNone)
    return false;
  const ValueInfo& info = graph_->values[x.id()];
  return info.producer == kNone
             ? graph_->sizing.inputs.contains(input_positions_.at(info.name))
             : graph_->sizing.calls.contains(info.producer);
}

absl::StatusOr<Dims> GraphBuilder::ExampleOf(const Sizes& sizes,
                                             bool may_read_dims) const {
  const auto type_of = [&](ValueId id) {
    return may_read_dims && id >= 0 && id < std::ssize(graph_->values)
               ? &graph_->values[id].type
               : nullptr;
  };
  Dims numbers;
  for (const Size& size : sizes) {
    ASSIGN_OR_RETURN(numbers.emplace_back(),
                     size.Evaluate(named_examples_, type_of));
  }
  return numbers;
}

Value GraphBuilder::AddSizedInput(Role role, std::string name, DType dtype,
                                  SizedShape shape,
                                  std::optional<int64_t> uid) {
  const bool varies =
      !AsNumbers(shape.dims) || (shape.strides && !AsNumbers(*shape.strides));
  TensorType type = {dtype};
  InputOptions options = {.uid = uid};
  const auto evaluate = [&]() -> absl::Status {
    if (varies && role == Role::kWeight)
      return Invalid("a weight is bound once, so it cannot have named sizes");
    ASSIGN_OR_RETURN(type.dims, ExampleOf(shape.dims, /*may_read_dims=*/false));
    if (shape.strides) {
      ASSIGN_OR_RETURN(options.strides,
                       ExampleOf(*shape.strides, /*may_read_dims=*/false));
    }
    return absl::OkStatus();
  };
  Fail(WithContext(Describe("input", name), evaluate()));
  const Value input = AddInput(role, std::move(name), std::move(type), options);
  if (varies && status_.ok())
    graph_->sizing.inputs.emplace(graph_->inputs.size() - 1, std::move(shape));
  return input;
}

void GraphBuilder::SizedOutput(std::string name, Value value,
                               std::optional<Sizes> strides,
                               OutputOptions options) {
  if (strides) {
    absl::StatusOr<Dims> example = ExampleOf(*strides);
    Fail(WithContext(Describe("output", name), example.status()));
    options.strides = std::move(example).value_or(Dims());
  }
  Output(std::move(name), value, options);
  if (status_.ok() && strides && !AsNumbers(*strides)) {
    const int position = static_cast<int>(graph_->outputs.size()) - 1;
    graph_->sizing.outputs[position].strides = std::move(strides);
  }
}

absl::StatusOr<Op> GraphBuilder::Configure(const Op& op,
                                           std::vector<Attribute> attributes,
                                           const SizedAttributes& sized) const {
  return WithSizes(op, std::move(attributes), sized,
                   [&](const Sizes& sizes) { return ExampleOf(sizes); });
}

std::vector<Value> GraphBuilder::AddNode(const Op& op,
                                         const std::vector<Value>& operands,
                                         std::string_view name,
                                         SizedAttributes attributes) {
  const absl::StatusOr<Op> example =
      Configure(op, SizedCall{op, attributes}.FixedAttributes(), attributes);
  Fail(WithContext(Describe(op.name(), name), example.status()));
  std::vector<Value> results = AddNode(example.value_or(op), operands, name);
  std::erase_if(attributes, [](const SizedAttribute& attribute) {
    return AsNumbers(attribute.sizes).has_value();
  });
  if (status_.ok() && !attributes.empty()) {
    graph_->sizing.calls.insert_or_assign(
        static_cast<NodeId>(graph_->nodes.size()) - 1,
        SizedCall{*example, std::move(attributes)});
  }
  return results;
}

}  // namespace sednn

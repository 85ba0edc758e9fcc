// The inside of `sednn.Builder`, which names values by handles.
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>

#include "dnn/compiler/rewrites/attention/recognize.h"
#include "dnn/ops/ops.h"
#include "python/native/bindings.h"
#include "support/status.h"

namespace sednn::python {
namespace {

using Handle = int;
// The tuple tells a long integer from a handle.
using LongInteger = std::tuple<int64_t>;
using HandleOrNumber = std::variant<Handle, double, LongInteger, Size>;
using PythonAttribute =
    std::variant<bool, int64_t, double, std::string, Dims, Graph>;
using IntegerOrSize = std::variant<int64_t, Size>;
using PythonSizes = std::vector<IntegerOrSize>;

Size ToSize(const IntegerOrSize& given) {
  return std::visit([](const auto& size) { return Size(size); }, given);
}

Sizes ToSizes(const PythonSizes& given) {
  Sizes sizes;
  for (const IntegerOrSize& size : given) sizes.push_back(ToSize(size));
  return sizes;
}

std::optional<Sizes> ToStrides(const std::optional<PythonSizes>& given) {
  return given ? std::optional(ToSizes(*given)) : std::nullopt;
}

// As in the text form, a word that names a type is that type.
AttributeValue ToAttribute(const PythonAttribute& given) {
  return std::visit(
      []<typename T>(const T& value) -> AttributeValue {
        if constexpr (std::is_same_v<T, std::string>) {
          if (const auto dtype = ParseDType(value); dtype.ok()) return *dtype;
        }
        if constexpr (std::is_same_v<T, Graph>) {
          return Subgraph(value);
        } else {
          return value;
        }
      },
      given);
}

std::vector<std::string_view> KeywordOperands(std::string_view op) {
  std::vector<std::string_view> names;
  for (const OperandSpec& spec : Unwrap(FindOp(op)).info().operands) {
    if (spec.by_keyword()) names.push_back(spec.name);
  }
  return names;
}

class Builder {
 public:
  Builder(std::string name, std::string_view number_type)
      : builder_(std::move(name), Unwrap(ParseDType(number_type))) {
    Check();
  }

  Size AddSize(std::string name, int64_t least, int64_t most, int64_t example) {
    Size size = builder_.AddSize({std::move(name), least, most, example});
    Check();
    return size;
  }

  void NameSize(std::string name, const IntegerOrSize& size) {
    builder_.NameSize(std::move(name), ToSize(size));
    Check();
  }

  void Require(const Size& condition) {
    builder_.Require(condition);
    Check();
  }

  // Empty if the value does not change with the sizes.
  PythonSizes SizesOf(Handle handle) {
    const Value value = values_.at(handle);
    PythonSizes sizes;
    if (!builder_.Varies(value)) return sizes;
    for (int axis = 0; axis < value.type().rank(); ++axis) {
      const Size size = builder_.DimOf(value, axis);
      const std::optional<int64_t> number = size.number();
      sizes.push_back(number ? IntegerOrSize(*number) : size);
    }
    Check();
    return sizes;
  }

  Handle AddInput(std::string_view role, std::string name,
                  std::string_view dtype, const PythonSizes& dims,
                  const std::optional<PythonSizes>& strides,
                  std::optional<int64_t> uid) {
    return Keep(
        builder_.AddSizedInput(role == "weight"   ? Role::kWeight
                               : role == "scalar" ? Role::kScalar
                                                  : Role::kInput,
                               std::move(name), Unwrap(ParseDType(dtype)),
                               {ToSizes(dims), ToStrides(strides)}, uid));
  }

  void AddOutput(std::string name, Handle value,
                 const std::optional<PythonSizes>& strides,
                 std::optional<int64_t> uid, std::string aliases) {
    builder_.SizedOutput(std::move(name), values_.at(value), ToStrides(strides),
                         {.uid = uid, .aliases = std::move(aliases)});
    Check();
  }

  std::vector<Handle> AddNode(
      std::string_view name, const std::vector<HandleOrNumber>& by_position,
      const std::map<std::string, HandleOrNumber>& by_keyword,
      const std::map<std::string, PythonAttribute>& given,
      const std::map<std::string, PythonSizes>& given_sizes) {
    std::vector<Attribute> attributes;
    attributes.reserve(given.size());
    for (const auto& [key, value] : given)
      attributes.push_back({key, ToAttribute(value)});
    SizedAttributes sized;
    for (const auto& [key, sizes] : given_sizes)
      sized.push_back({key, ToSizes(sizes)});
    const Op op = Unwrap(
        WithContext(name, builder_.Configure(Unwrap(FindOp(name)),
                                             std::move(attributes), sized)));

    std::vector<Operand> operands;
    operands.reserve(by_position.size());
    for (const HandleOrNumber& operand : by_position)
      operands.push_back(ToOperand(operand));
    ByName<Operand> named;
    for (const auto& [key, operand] : by_keyword)
      named[key] = ToOperand(operand);
    Unwrap(WithContext(name, PlaceKeywordOperands(op.info(), named, operands)));
    return KeepAll(
        Apply(builder_, op, std::move(operands), "", std::move(sized)));
  }

  // The outputs, and what was saved. For `sednn.torch`.
  std::pair<std::vector<Handle>, std::vector<Handle>> AddPassOfAttention(
      const Graph& graph, const std::vector<Handle>& inputs,
      const std::vector<Handle>& saved, bool on_gpu) {
    const auto pass = AddAttentionPass(graph, AllPinned(inputs),
                                       AllPinned(saved), {.on_gpu = on_gpu});
    Check();
    Unwrap(pass.status());
    return {KeepAll(pass->outputs), KeepAll(pass->saved)};
  }

  void SetName(Handle value, std::string name) {
    builder_.Name(values_.at(value), std::move(name));
    Check();
  }

  std::pair<std::string_view, Dims> TypeOf(Handle value) const {
    return {NameOf(values_.at(value).dtype()), values_.at(value).dims()};
  }

  Graph Build() { return Unwrap(std::move(builder_).Build()); }

 private:
  void Check() { Unwrap(builder_.TakeStatus()); }

  Handle Keep(Value value) {
    Check();
    values_.push_back(value);
    return static_cast<Handle>(values_.size()) - 1;
  }

  std::vector<Handle> KeepAll(const std::vector<Value>& values) {
    std::vector<Handle> handles;
    handles.reserve(values.size());
    for (const Value value : values) handles.push_back(Keep(value));
    return handles;
  }

  // The graph then requires its dims to stay as they are.
  Value Pinned(Handle handle) {
    for (const IntegerOrSize& size : SizesOf(handle))
      builder_.RequireExample(ToSize(size));
    return values_.at(handle);
  }

  std::vector<Value> AllPinned(const std::vector<Handle>& handles) {
    std::vector<Value> values;
    values.reserve(handles.size());
    for (const Handle handle : handles) values.push_back(Pinned(handle));
    return values;
  }

  Operand ToOperand(const HandleOrNumber& operand) const {
    if (const Handle* handle = std::get_if<Handle>(&operand))
      return values_.at(*handle);
    if (const auto* integer = std::get_if<LongInteger>(&operand))
      return std::get<0>(*integer);
    if (const auto* size = std::get_if<Size>(&operand)) return *size;
    return std::get<double>(operand);
  }

  GraphBuilder builder_;
  std::vector<Value> values_;
};

}  // namespace

void DefineBuilder(nb::module_& module) {
  nb::class_<Size>(module, "Size")
      .def_static("call", [](std::string_view function, const IntegerOrSize& a,
                             const IntegerOrSize& b) {
        return Unwrap(Size::Call(function, ToSize(a), ToSize(b)));
      });
  nb::class_<Builder>(module, "Builder")
      .def(nb::init<std::string, std::string_view>())
      .def("add_size", &Builder::AddSize)
      .def("name_size", &Builder::NameSize)
      .def("require", &Builder::Require)
      .def("sizes_of", &Builder::SizesOf)
      .def("add_input", &Builder::AddInput, "role"_a, "name"_a, "dtype"_a,
           "dims"_a, "strides"_a.none(), "uid"_a.none())
      .def("add_output", &Builder::AddOutput, "name"_a, "value"_a,
           "strides"_a.none(), "uid"_a.none(), "aliases"_a)
      .def("add_node", &Builder::AddNode)
      .def("attention_pass", &Builder::AddPassOfAttention, "graph"_a,
           "inputs"_a, "saved"_a, "on_gpu"_a)
      .def("set_name", &Builder::SetName)
      .def("type_of", &Builder::TypeOf)
      .def("build", &Builder::Build);
  module.def("keyword_operands", KeywordOperands);
}

}  // namespace sednn::python

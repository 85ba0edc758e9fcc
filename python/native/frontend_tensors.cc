// The enumerations and the tensors of `sednn.frontend`.
#include "python/native/arrays.h"
#include "python/native/frontend.h"
#include "support/status.h"

namespace sednn::python {
namespace {

namespace fe = ::cudnn_frontend;
using frontend::DataType;
using frontend::Spec;
using Iterable = nb::typed<nb::iterable, nb::any>;

// `int` takes a member, but a member equals no int. Some have no NOT_SET in
// Python, and start at `first`.
template <typename Enum>
void DefineEnum(nb::module_& module, const char* name, int first = 0) {
  nb::enum_<Enum> type(module, name);
  const std::vector<std::string_view>& names = frontend::EnumNames<Enum>();
  for (int i = first; i < std::ssize(names); ++i)
    type.value(std::string(names[i]).c_str(), static_cast<Enum>(i));
  type.def("__index__", [](Enum value) { return static_cast<int>(value); });
}

void DefineEnums(nb::module_& module) {
  DefineEnum<DataType>(module, "data_type");
  DefineEnum<fe::TensorReordering_t>(module, "tensor_reordering");
  DefineEnum<fe::graph::ScalarType>(module, "scalar_type");
  DefineEnum<fe::ReshapeMode_t>(module, "reshape_mode", 1);
  DefineEnum<fe::ConvolutionMode_t>(module, "convolution_mode", 1);
  DefineEnum<fe::ReductionMode_t>(module, "reduction_mode");
  DefineEnum<fe::NormFwdPhase_t>(module, "norm_forward_phase");
  DefineEnum<fe::DiagonalAlignment_t>(module, "diagonal_alignment");
  DefineEnum<fe::AttentionImplementation_t>(module, "attention_implementation");
  DefineEnum<fe::MoeGroupedMatmulMode_t>(module, "moe_grouped_matmul_mode", 1);
  DefineEnum<fe::HeurMode_t>(module, "heur_mode");
  DefineEnum<fe::BuildPlanPolicy_t>(module, "build_plan_policy");
  DefineEnum<fe::NumericalNote_t>(module, "numerical_note", 1);
  DefineEnum<fe::BehaviorNote_t>(module, "behavior_note", 1);
  DefineEnum<fe::KnobType_t>(module, "knob_type");
}

// Takes a `data_type`, or a type of PyTorch or NumPy.
DataType DataTypeFrom(nb::handle type) {
  if (nb::isinstance<DataType>(type)) return nb::cast<DataType>(type);
  if (std::string_view(nb::str(type).c_str()) == "torch.float4_e2m1fn_x2")
    return DataType::FP4_E2M1;
  const nb::object name =
      nb::module_::import_("sednn.dtypes").attr("name_of")(type);
  return frontend::ToDataType(Unwrap(ParseDType(nb::cast<std::string>(name))));
}

Dims IntegersFrom(const Iterable& items) {
  Dims integers;
  for (const nb::handle item : items) {
    integers.push_back(PyNumber_AsSsize_t(item.ptr(), PyExc_OverflowError));
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
  }
  return integers;
}

Spec SpecOfArray(nb::handle object, std::string name, bool is_for_gpu) {
  const Array array = Unwrap(Array::Of(object));
  const DType dtype = Unwrap(array.dtype());
  frontend::Shape shape = {frontend::ToDataType(dtype),
                           {array.dims().begin(), array.dims().end()},
                           array.strides()};
  if (shape.dim.empty()) shape.dim = shape.stride = {1};
  Spec spec;
  static_cast<frontend::Shape&>(spec) =
      dtype == kF4E2M1 ? frontend::UnpackPairs(shape) : shape;
  spec.name = std::move(name);
  spec.is_pass_by_value = is_for_gpu && array.device_name() == "cpu";
  spec.is_bytewise = dtype == kBool;
  return spec;
}

std::string SpecRepr(const Spec& spec) {
  return absl::StrFormat("<%stensor '%s': %s%s, stride %s, uid %d>",
                         spec.is_virtual ? "virtual " : "", spec.name,
                         frontend::EnumName(spec.get_data_type()),
                         ToString(spec.get_dim()), ToString(spec.get_stride()),
                         spec.get_uid());
}

void DefineTensor(nb::module_& module) {
  constexpr auto kSelf = nb::rv_policy::reference;
  const auto list = [](auto set) {
    return [set](Spec& s, const Iterable& to) -> Spec& {
      return (s.*set)(IntegersFrom(to));
    };
  };
  const auto flag = [](auto set) {
    return [set](Spec& s, nb::handle to) -> Spec& {
      return (s.*set)(static_cast<bool>(nb::bool_(to)));
    };
  };
  nb::class_<Spec>(module, "Tensor", nb::dynamic_attr(),
                   nb::is_weak_referenceable(),
                   "Every setter returns the tensor. After `validate`, getters "
                   "give what it inferred.")
      .def(nb::init<>())
      .def_static("like", frontend::SpecLike)
      .def_static("like_array", SpecOfArray, "array"_a.none(), "name"_a,
                  "is_for_gpu"_a)
      .def_static("of_integer",
                  [](int64_t value, fe::graph::ScalarType type) {
                    const auto narrow = static_cast<int32_t>(value);
                    return narrow == value ? Spec(narrow, type)
                                           : Spec(value, type);
                  })
      .def_static("of_float",
                  [](double value, fe::graph::ScalarType type) -> Spec {
                    return Spec(value, type).set_data_type(DataType::FLOAT);
                  })
      .def("get_name", &Spec::get_name)
      .def("get_data_type", &Spec::get_data_type)
      .def("get_dim", &Spec::get_dim)
      .def("get_stride", &Spec::get_stride)
      .def("get_is_virtual", &Spec::get_is_virtual)
      .def("get_is_pass_by_value", &Spec::get_is_pass_by_value)
      .def("get_has_compile_time_constant",
           &Spec::get_has_compile_time_constant)
      .def("has_uid", &Spec::has_uid)
      .def("get_uid", &Spec::get_uid,
           "0 until it is set, or `build_operation_graph` assigns it.")
      .def("get_reordering_type", &Spec::get_reordering_type)
      .def("get_alignment", &Spec::get_alignment)
      .def("get_vector_count", &Spec::get_vector_count)
      .def("get_vector_dimension", &Spec::get_vector_dimension)
      .def("set_name", &Spec::set_name, "name"_a, kSelf)
      .def(
          "set_data_type",
          [](Spec& s, nb::handle to) -> Spec& {
            return s.set_data_type(DataTypeFrom(to));
          },
          "data_type"_a = DataType::NOT_SET, kSelf)
      .def("set_dim", list(&Spec::set_dim), "dim"_a, kSelf)
      .def("set_stride", list(&Spec::set_stride), "stride"_a, kSelf)
      .def("set_is_virtual", flag(&Spec::set_is_virtual), "is_virtual"_a.none(),
           kSelf)
      .def("set_output", flag(&Spec::set_output), "is_output"_a.none(), kSelf)
      .def("set_is_pass_by_value", flag(&Spec::set_is_pass_by_value),
           "is_pass_by_value"_a.none(), kSelf)
      .def("set_uid", &Spec::set_uid, "uid"_a, kSelf)
      .def("set_reordering_type", &Spec::set_reordering_type,
           "reordering_type"_a, kSelf)
      .def("set_alignment", &Spec::set_alignment, "alignment"_a, kSelf)
      .def("set_vector_count_and_dimension",
           &Spec::set_vector_count_and_dimension, "count"_a, "dimension"_a,
           kSelf)
      .def("set_ragged_offset", &Spec::set_ragged_offset,
           "ragged_offset"_a.none(), kSelf,
           "Entry n of that tensor is where sample n starts, in elements.")
      .def("__repr__", SpecRepr);
}

}  // namespace

void DefineFrontendTensors(nb::module_& module) {
  DefineEnums(module);
  DefineTensor(module);
  nb::class_<fe::Knob>(
      module, "knob",
      "The values that an engine's knob may take, with both ends.")
      .def(nb::init<fe::KnobType_t, int64_t, int64_t, int64_t>(), "knob_type"_a,
           "max_value"_a, "min_value"_a, "stride"_a)
      .def_rw("type", &fe::Knob::type)
      .def_rw("max_value", &fe::Knob::maxValue)
      .def_rw("min_value", &fe::Knob::minValue)
      .def_rw("stride", &fe::Knob::stride)
      .def("__repr__", [](const fe::Knob& k) {
        return absl::StrFormat("knob(knob_type.%s, %d, %d, %d)",
                               frontend::EnumName(k.type), k.maxValue,
                               k.minValue, k.stride);
      });
  module.def("to_data_type", DataTypeFrom);
  module.def("dtype_of", [](DataType type) {
    return NameOf(Unwrap(frontend::ToDType(type)));
  });
}

}  // namespace sednn::python

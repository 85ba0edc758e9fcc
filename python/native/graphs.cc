#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>

#include "dnn/graph/strides.h"
#include "dnn/io/graph_proto.h"
#include "dnn/io/text.h"
#include "dnn/shapes.h"
#include "python/native/bindings.h"
#include "support/status.h"

namespace sednn::python {
namespace {

// A port that can name the input that it aliases.
struct NamedPort : Port {
  std::optional<std::string> aliased;
};

std::vector<NamedPort> Named(const Graph& graph,
                             const std::vector<Port>& ports) {
  std::vector<NamedPort> named;
  for (const Port& port : ports) {
    named.push_back({port});
    if (port.aliases != kNone)
      named.back().aliased = graph.inputs()[port.aliases].name;
  }
  return named;
}

Graph Read(const nb::bytes& contents) {
  const std::string_view view = ViewOf(contents);
  return Unwrap(WithoutGil([&] { return ReadGraph(view); }));
}

SizeValues ToSizeValues(const nb::kwargs& given) {
  SizeValues sizes;
  if (!nb::try_cast(given, sizes))
    throw nb::type_error("a size is a 64-bit integer");
  return sizes;
}

Graph WithShapes(
    const Graph& graph,
    const std::map<int64_t, std::pair<Dims, std::optional<Dims>>>& shapes) {
  dnn::ShapesByUid by_uid;
  for (const auto& [uid, shape] : shapes)
    by_uid[uid] = {shape.first, shape.second};
  return Unwrap(dnn::WithShapes(graph, by_uid));
}

void DefinePort(nb::module_& module) {
  using Self = const NamedPort&;
  nb::class_<NamedPort>(module, "Port", "An input or output of a graph.")
      .def_ro("name", &NamedPort::name)
      .def_ro("uid", &NamedPort::uid)
      .def_ro("value", &NamedPort::value, "Its number among the graph's.")
      .def_ro("aliases", &NamedPort::aliased, "The input that it overwrites.")
      .def_prop_ro(
          "role", [](Self s) { return RoleName(s.role); },
          R"("input", "weight", "scalar" or "output".)")
      .def_prop_ro("dtype", [](Self s) { return NameOf(s.type.dtype); })
      .def_prop_ro("dims", [](Self s) { return ToTuple(s.type.dims); })
      .def_prop_ro(
          "strides", [](Self s) { return ToTuple(s.strides); },
          "In elements, and 0 on axes of size 1.")
      .def_prop_ro(
          "nbytes", [](Self s) { return s.bytes(); },
          "From its first element to the end of its last.")
      .def_prop_ro(
          "is_row_major",
          [](Self s) { return s.strides == RowMajorStrides(s.type.dims); })
      .def("__repr__", [](Self s) {
        return absl::StrFormat("<sednn.Port %s %s: %v>", RoleName(s.role),
                               s.name, s.type);
      });
}

}  // namespace

void DefineGraphs(nb::module_& module) {
  using Self = const Graph&;
  DefinePort(module);
  nb::class_<Node>(module, "Node", "An op, and the numbers of its values.")
      .def_prop_ro("op", [](const Node& node) { return node.op.name(); })
      .def_ro("operands", &Node::operands)
      .def_ro("results", &Node::results);
  nb::class_<Graph>(module, "Graph",
                    "A valid, immutable computation. `str` gives its text.")
      .def_prop_ro("name", &Graph::name)
      .def_prop_ro("inputs", [](Self s) { return Named(s, s.inputs()); })
      .def_prop_ro("outputs", [](Self s) { return Named(s, s.outputs()); })
      .def_prop_ro(
          "named_sizes",
          [](Self s) {
            std::map<std::string, std::pair<int64_t, int64_t>> ranges;
            for (const NamedSize& size : s.sizing().named)
              ranges[size.name] = {size.least, size.most};
            return ranges;
          },
          "The least and the most of each.")
      .def_prop_ro(
          "sizes", [](Self s) { return s.sizing().values; },
          "The values of its named sizes, and of the derived ones.")
      .def(
          "at",
          [](Self s, const nb::kwargs& sizes) {
            return Unwrap(AtSizes(s, ToSizeValues(sizes)));
          },
          nb::sig("def at(self, /, **sizes: int) -> Graph"),
          "The graph for these values of its named sizes.")
      .def_prop_ro("nodes", [](Self s) { return s.nodes(); })
      .def(
          "type_of",
          [](Self s, ValueId value) {
            if (value < 0 || value >= std::ssize(s.values()))
              Raise(Invalid("the graph has no value %d", value));
            return absl::StrCat(s.type(value));
          },
          "value"_a, R"(As "f32[2,3]".)")
      .def(
          "fingerprint", [](Self s) { return s.Fingerprint(); },
          "A hash of all but names and uids.")
      .def("with_shapes", WithShapes, "shapes"_a,
           "The same ops, with other dims and strides (or None) by uid.")
      .def("to_json", [](Self s) { return ToJson(s); })
      .def("to_bytes", [](Self s) { return ToBytes(ToBinary(s)); })
      .def("__getstate__", [](Self s) { return ToBytes(ToBinary(s)); })
      .def("__setstate__",
           [](Graph* graph, const nb::bytes& state) {
             new (graph) Graph(Read(state));
           })
      .def("__str__", [](Self s) { return ToText(s); })
      .def("__repr__",
           [](Self s) {
             return absl::StrFormat(
                 "<sednn.Graph: %d inputs, %d nodes, %d outputs>",
                 s.inputs().size(), s.nodes().size(), s.outputs().size());
           })
      .def("_repr_svg_", [](Self s) {
        return nb::module_::import_("sednn.drawing").attr("to_svg")(s);
      });
  module.def("read_graph", Read);
  module.def("parse_dtype", [](std::string_view name) {
    return NameOf(Unwrap(ParseDType(name)));
  });
}

}  // namespace sednn::python

#include "tests/harness/call_test.h"

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "dnn/io/text.h"
#include "dnn/reference/compare.h"
#include "dnn/reference/reference.h"
#include "tests/conformance/cases.h"

namespace sednn::dnn {
namespace {

template <typename Descriptor, typename Layout>
Descriptor WithSpace(const Dims& dims, Layout layout) {
  Descriptor descriptor(static_cast<int>(dims.size()) - 2);
  for (int i = 0; i < descriptor.ndims(); ++i)
    descriptor.set_spatial_dim(static_cast<DimIndex>(i), dims.rbegin()[i]);
  return descriptor.set_layout(layout);
}

}  // namespace

BatchDescriptor Batch(const Dims& dims, DataLayout layout) {
  return WithSpace<BatchDescriptor>(dims, layout)
      .set_count(dims[0])
      .set_feature_map_count(dims[1]);
}

FilterDescriptor Filter(const Dims& dims, FilterLayout layout) {
  return WithSpace<FilterDescriptor>(dims, layout)
      .set_output_feature_map_count(dims[0])
      .set_input_feature_map_count(dims[1]);
}

std::vector<DeviceAddressBase> CallTest::Ports::List(
    std::string_view names) const {
  std::vector<DeviceAddressBase> list;
  for (const std::string_view name : absl::StrSplit(names, ' '))
    list.push_back(addresses.at(std::string(name)));
  return list;
}

absl::Status CallTest::Check(std::string_view text,
                             absl::FunctionRef<absl::Status(Ports&)> call,
                             const Data& data, int alignment) {
  ASSIGN_OR_RETURN(const Graph graph,
                   ParseGraph(absl::StrReplaceAll(text, {{";", "\n"}})));
  const std::vector<Tensor> inputs = Case{.data = data}.Inputs(graph);
  const std::vector<Port> all = graph.ports();
  ASSIGN_OR_RETURN(
      OperandBuffers buffers,
      OperandBuffers::Create(*stream_, ExecutorAllocator(*executor_), graph,
                             std::vector(all.size(), alignment)));
  Ports ports;
  for (int i = 0; i < std::ssize(all); ++i) {
    if (i < std::ssize(inputs)) RETURN_IF_ERROR(buffers.Write(i, inputs[i]));
    ports.addresses[all[i].name] = buffers.address(i);
  }
  absl::Status status = call(ports);
  status.Update(buffers.CheckGuards());  // It waits, before the buffers go.
  RETURN_IF_ERROR(status);
  ASSIGN_OR_RETURN(const std::vector<Tensor> got, buffers.ReadOutputs());
  ASSIGN_OR_RETURN(const std::vector<Tensor> want,
                   EvaluateInF64(graph, inputs));
  const std::vector<Tolerance> tolerances = Tolerances(graph, /*tf32=*/OnGpu());
  for (size_t i = 0; i < want.size(); ++i)
    RETURN_IF_ERROR(
        WithContext(graph.outputs()[i].name,
                    Difference(got[i], want[i]).Check(tolerances[i])));
  return absl::OkStatus();
}

}  // namespace sednn::dnn

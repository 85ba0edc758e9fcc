#pragma once

#include <cudnn_frontend.h>
#include <gmock/gmock.h>

#include <map>

#define EXPECT_GOOD(call) EXPECT_EQ(call, fe::error_code_t::OK)
#define ASSERT_GOOD(call) ASSERT_EQ(call, fe::error_code_t::OK)

namespace sednn::frontend_test {

namespace fe = ::cudnn_frontend;
using Floats = std::vector<float>;
using Integers = std::vector<int64_t>;

MATCHER_P2(Fails, code, text, "") {
  return arg == code && arg.get_message().find(text) != std::string::npos;
}

inline auto Near(const Floats& want) {
  return testing::Pointwise(testing::FloatNear(1e-5), want);
}

inline fe::graph::Pointwise_attributes Mode(fe::PointwiseMode_t mode) {
  return fe::graph::Pointwise_attributes().set_mode(mode);
}

// A graph of floats on the host with its buffers, as a client's subclass.
class Script : public fe::graph::Graph {
 public:
  Script() { set_device("cpu").set_io_data_type(fe::DataType_t::FLOAT); }

  // Row-major unless it is given strides.
  Tensor Input(const Integers& dims, Floats data, Integers strides = {}) {
    if (strides.empty()) {
      strides.assign(dims.size(), 1);
      for (size_t i = dims.size() - 1; i > 0; --i)
        strides[i - 1] = strides[i] * dims[i];
    }
    const Tensor made = tensor(
        fe::graph::Tensor_attributes().set_dim(dims).set_stride(strides));
    buffers[made] = std::move(data);
    pack[made] = buffers[made].data();
    return made;
  }

  // Gives a buffer to each output that has none.
  fe::error_t Build(const std::vector<Tensor>& outputs) {
    for (const Tensor& output : outputs) output->set_output(true);
    const fe::error_t built = build(nullptr, {fe::HeurMode_t::A});
    for (const Tensor& output : outputs) {
      if (pack.contains(output)) continue;
      buffers[output].resize(output->get_volume());
      pack[output] = buffers[output].data();
    }
    return built;
  }

  fe::error_t Execute() {
    std::vector<char> workspace(get_workspace_size());
    return execute(nullptr, pack, workspace.data());
  }

  fe::error_t Run(const std::vector<Tensor>& outputs) {
    const fe::error_t built = Build(outputs);
    return built.is_good() ? Execute() : built;
  }

  std::map<Tensor, Floats> buffers;
  TensorPack pack;
};

}  // namespace sednn::frontend_test

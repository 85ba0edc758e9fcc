// relu(a b + bias), through cudnn-frontend's graph API.
#include <cudnn_frontend.h>

#include <iostream>
#include <vector>

namespace fe = cudnn_frontend;

int main() {
  fe::graph::Graph graph;
  graph.set_io_data_type(fe::DataType_t::FLOAT);
  graph.set_device("cpu");  // Otherwise the current GPU, if there is one.

  const auto matrix = [&](int64_t rows, int64_t columns) {
    return graph.tensor(fe::graph::Tensor_attributes()
                            .set_dim({1, rows, columns})
                            .set_stride({rows * columns, columns, 1}));
  };
  const auto op = [](fe::PointwiseMode_t mode) {
    return fe::graph::Pointwise_attributes().set_mode(mode);
  };
  const auto a = matrix(2, 3), b = matrix(3, 2), bias = matrix(1, 2);
  const auto product = graph.matmul(a, b, fe::graph::Matmul_attributes());
  const auto sum = graph.pointwise(product, bias, op(fe::PointwiseMode_t::ADD));
  const auto y = graph.pointwise(sum, op(fe::PointwiseMode_t::RELU_FWD));
  y->set_output(true);

  cudnnHandle_t handle = nullptr;  // On a GPU, the work joins its stream.
  std::vector<float> a_data = {1, 2, 3, 4, 5, 6}, b_data = {1, 0, 0, 1, 1, 1};
  std::vector<float> bias_data = {1, -6}, y_data(4);
  fe::error_t error = graph.build(handle, {fe::HeurMode_t::A});
  if (error.is_good()) {
    std::vector<char> workspace(graph.get_workspace_size());
    const fe::graph::Graph::TensorPack pack = {{a, a_data.data()},
                                               {b, b_data.data()},
                                               {bias, bias_data.data()},
                                               {y, y_data.data()}};
    error = graph.execute(handle, pack, workspace.data());
  }
  std::cout << error << '\n';
  return y_data == std::vector<float>{5, 0, 11, 5} ? 0 : 1;
}

// Compiled once per instruction set. It must use no inline code but Eigen's,
// which the build renames: the linker could keep this copy for everyone.
#include "Eigen/Core"
#include "dnn/host/gemm.h"

namespace sednn::host::SEDNN_INSTRUCTION_SET {
namespace {

using Stride = Eigen::OuterStride<>;

template <typename T, int Order>
using Dense = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Order>;

template <typename T, typename Function>
void WithMap(const Matrix<T>& m, Function function) {
  if (m.column_stride == 1) {
    function(Eigen::Map<const Dense<T, Eigen::RowMajor>, 0, Stride>(
        m.data, m.rows, m.columns, Stride(m.row_stride)));
  } else {
    function(Eigen::Map<const Dense<T, Eigen::ColMajor>, 0, Stride>(
        m.data, m.rows, m.columns, Stride(m.column_stride)));
  }
}

}  // namespace

template <typename T>
void Gemm(const Matrix<T>& a, const Matrix<T>& b, T* c, int64_t row_stride) {
  Eigen::Map<Dense<T, Eigen::RowMajor>, 0, Stride> result(c, a.rows, b.columns,
                                                          Stride(row_stride));
  WithMap(a, [&](const auto& left) {
    WithMap(b, [&](const auto& right) { result.noalias() = left * right; });
  });
}

template void Gemm(const Matrix<float>&, const Matrix<float>&, float*, int64_t);
template void Gemm(const Matrix<double>&, const Matrix<double>&, double*,
                   int64_t);

}  // namespace sednn::host::SEDNN_INSTRUCTION_SET

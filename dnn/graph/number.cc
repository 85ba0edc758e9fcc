#include "dnn/graph/number.h"

#include "dnn/graph/elements.h"

namespace sednn {

int64_t Number::integer() const {
  int64_t integer = 0;
  Store(kI64, &integer);
  return integer;
}

void Number::Store(DType dtype, void* element) const {
  if (long_ != 0) {
    WriteRow(dtype, element, 0, 1, 1, &long_);
  } else {
    WriteRow(dtype, element, 0, 1, 1, &real_);
  }
}

Number Number::RoundedTo(DType dtype) const {
  int64_t stored = 0;
  Store(dtype, &stored);
  if (dtype == kI64) return stored;
  double real = 0;
  ReadRow(dtype, &stored, 0, 1, 1, &real);
  return real;
}

}  // namespace sednn

#include "python/native/bindings.h"

namespace sednn::python {

void DefineXlaFfi(nb::module_&) {}

}  // namespace sednn::python

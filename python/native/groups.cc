#include "python/native/bindings.h"

namespace sednn::python {

void DefineGroups(nb::module_&) {}

}  // namespace sednn::python

#include "cuda/codegen/methods.h"

#include "absl/strings/str_join.h"

namespace sednn::gpu {

void SizeMethod(Emitter& e, std::string_view name, int64_t size) {
  e.Line("DEVICE Int ", name, "() const { return ", e.Size(size), "; }");
}

void Method(Emitter& e, std::string_view name, const Dims& extents,
            bool takes_result, absl::FunctionRef<void(const Index&)> body) {
  std::vector<std::string> parameters;
  Index at;
  for (const int64_t extent : extents) {
    const std::string parameter = e.NewName("n");
    parameters.push_back("Int " + parameter);
    at.push_back(e.Existing(parameter, extent));
  }
  if (takes_result) parameters.emplace_back("T result");
  e.Open(absl::StrCat("DEVICE auto ", name, "(",
                      absl::StrJoin(parameters, ", "), ") const"));
  body(at);
  e.Close();
}

void Return(Emitter& e, ValueId id, const Index& index) {
  const Lanes value =
      e.Evaluate(id, Broadcasted(index, e.graph().type(id).dims));
  e.Line("return ", value.name, ";");
}

void StoreResult(Emitter& e, ValueId id, const Index& index) {
  const DType dtype = e.graph().type(id).dtype;
  e.Remember(id, index,
             {IsFloat(dtype)
                  ? "result"
                  : absl::StrCat("Round<", StoredType(dtype), ">(result)")});
  for (const Port& output : e.graph().outputs()) {
    if (output.type.rank() == std::ssize(index)) e.Store(output, index);
  }
}

Index Joined(Index index, const Index& more) {
  index.insert(index.end(), more.begin(), more.end());
  return index;
}

}  // namespace sednn::gpu

#include "cuda/codegen/methods.h"

#include "absl/strings/str_join.h"
#include "support/math.h"

namespace sednn::gpu {

void SizeMethod(Emitter& e, std::string_view name, int64_t size) {
  e.Line("DEVICE Int ", name, "() const { return ", e.Size(size), "; }");
}

void Method(Emitter& e, const Signature& signature,
            absl::FunctionRef<void(const Index&)> body) {
  std::vector<std::string> parameters;
  if (!signature.before.empty()) parameters.push_back(signature.before);
  Index at;
  for (const int64_t extent : signature.extents) {
    const std::string parameter = e.NewName("n");
    parameters.push_back("Int " + parameter);
    at.push_back(e.Existing(parameter, extent));
  }
  if (!signature.after.empty()) parameters.push_back(signature.after);
  e.Open(absl::StrCat("DEVICE auto ", signature.name, "(",
                      absl::StrJoin(parameters, ", "), ") const"));
  const int usual = e.lanes();
  if (const int lanes = signature.lanes; lanes > 0) {
    e.SetLanes(lanes);
    e.Line("constexpr int kLanes = ", lanes, ";");
    const Affine vector =
        e.Declare(absl::StrCat("UInt(", e.Text(at.back()), ") / kLanes"),
                  CeilDiv(signature.extents.back(), lanes));
    at.back() = vector * lanes + e.lane();
  }
  body(at);
  e.SetLanes(usual);
  e.Close();
}

void Method(Emitter& e, std::string_view name, const Dims& extents,
            bool takes_result, absl::FunctionRef<void(const Index&)> body) {
  Method(e,
         {.name = name,
          .extents = extents,
          .after = takes_result ? "T result" : ""},
         body);
}

std::string Choice(std::string_view index,
                   const std::vector<std::string>& choices) {
  std::string text;
  for (size_t n = 0; n + 1 < choices.size(); ++n)
    absl::StrAppend(&text, index, " == ", n, " ? ", choices[n], " : ");
  return text + choices.back();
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

Index Spliced(Index index, int64_t axis, const Index& entries) {
  index.insert(index.erase(index.begin() + axis), entries.begin(),
               entries.end());
  return index;
}

Index Joined(Index index, const Index& more) {
  index.insert(index.end(), more.begin(), more.end());
  return index;
}

}  // namespace sednn::gpu

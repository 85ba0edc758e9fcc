// The emitter's part that puts a kernel's text together.
#include <algorithm>

#include "absl/strings/str_join.h"
#include "cuda/codegen/emitter.h"
#include "dnn/compiler/engine.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

// Of a batch's table. A kernel's parameters may have 4 KiB in all.
constexpr int kTableWords = 384;
constexpr int kLargestBatch = 96;
// A small kernel is launched while the one before it ends. The blocks of a
// larger one would crowd onto the first multiprocessors that come free.
constexpr int64_t kMostEarlyThreads = 1 << 14;

std::string IndexTypes(bool wide) {
  return absl::StrFormat("using Int = i%1$d;\nusing UInt = u%1$d;\n",
                         wide ? 64 : 32);
}

}  // namespace

std::string Emitter::TensorMapOf(int operand, TensorMapLayout layout) {
  maps_.push_back({operand, std::move(layout)});
  return absl::StrCat("map", maps_.size() - 1);
}

// An input may be the output of an in-place update, but then each element is
// read only by the thread that later writes it, so `restrict` is harmless.
std::vector<Emitter::Parameter> Emitter::Parameters(bool has_workspace) const {
  std::vector<Parameter> all;
  for (const Port& port : graph().ports()) {
    all.push_back(
        {absl::StrCat(port.role == Role::kOutput || port.role == Role::kScalar
                          ? ""
                          : "const ",
                      StoredType(port.type.dtype),
                      port.role == Role::kScalar ? "" : "* __restrict__"),
         absl::StrCat("p", all.size())});
  }
  if (has_workspace) all.push_back({"Int*", "scratch"});
  for (size_t i = 0; i < sizes().size(); ++i)
    all.push_back({"const Int", absl::StrCat("size", i)});
  for (size_t i = 0; i < maps_.size(); ++i)
    all.push_back({"const TensorMap&", absl::StrCat("map", i)});
  return all;
}

std::string Emitter::Preamble() const {
  std::string text;
  for (const std::string& header : headers_)
    absl::StrAppend(&text, "#include \"cuda/device/", header, "\"\n");
  absl::StrAppend(&text, "\nnamespace sednn::gpu::device {\n\n",
                  IndexTypes(wide_indices()),
                  "constexpr int kLanes = ", lanes(), ";\n");
  for (const auto& [formula, name] : functions_) {
    absl::StrAppend(
        &text, "template <class T> DEVICE T ", name,
        "(T a, T b = 0, T c = 0, T p = 0, T q = 0, T r = 0) { return T",
        formula, "; }\n");
  }
  return text;
}

// The body becomes a function, since only parameters keep their `restrict`.
void Emitter::WrapForBatch(int capacity, std::string& text,
                           std::vector<std::string>& declarations,
                           std::string& body) const {
  absl::StrAppend(&text, "\nDEVICE void RunOne(",
                  absl::StrJoin(declarations, ", "), ") {\n", body,
                  "}\n\nstruct Operands {\n");
  std::vector<std::string> arguments;
  for (const auto& [type, name] : Parameters(false)) {
    const bool is_port = std::ssize(arguments) < piece_.port_count();
    if (is_port)
      absl::StrAppend(&text, "  alignas(8) ", type, " ", name, ";\n");
    arguments.push_back(absl::StrCat(is_port ? "own." : "", name));
  }
  absl::StrAppend(&text, "};\nstruct Batch { Operands runs[", capacity,
                  "]; };\n");
  declarations.erase(declarations.begin() + 1,
                     declarations.begin() + piece_.port_count());
  declarations[0] = "const __grid_constant__ Batch batch";
  body =
      absl::StrCat("  const Operands& own = batch.runs[blockIdx.y];\n  RunOne(",
                   absl::StrJoin(arguments, ", "), ");\n");
}

absl::StatusOr<KernelSource> Emitter::FinishProblem(
    std::string_view kernel, LaunchDimensions dimensions,
    int64_t workspace_size) const {
  RETURN_IF_ERROR(status_);
  if (lanes_diverge()) return Decline("%d lanes would diverge", lanes());
  if (dimensions.blocks > INT32_MAX) return Decline("needs too many blocks");

  std::string members;
  std::vector<std::string> declarations;
  std::vector<std::string> names;
  for (const auto& [type, name] : Parameters(workspace_size > 0)) {
    absl::StrAppend(&members, "  ", type, " ", name, ";\n");
    declarations.push_back(absl::StrCat(
        type.ends_with('&') ? "const __grid_constant__ TensorMap" : type, " ",
        name));
    names.push_back(name);
  }
  std::string text = Preamble();
  std::string body = code();
  if (!kernel.empty()) {
    absl::StrAppend(&text, "\nstruct Problem {\n", IndexTypes(wide_indices()),
                    members, code(), "};\n");
    body = absl::StrCat("  ", kernel, "(Problem{", absl::StrJoin(names, ", "),
                        "});\n");
  }
  if (!dimensions.overlaps) {
    // The text stays the same for all sizes.
    const int64_t most = kMostEarlyThreads / dimensions.threads_per_block;
    dimensions.overlaps = dimensions.blocks <= most;
    body = absl::StrCat("  AwaitPreviousKernel();\n  if (gridDim.x <= ", most,
                        ") ReleaseNextKernel();\n", body);
  }
  const int capacity =
      workspace_size == 0 && maps_.empty()
          ? std::clamp(kTableWords / piece_.port_count(), 1, kLargestBatch)
          : 1;
  if (piece_.batched) {
    if (capacity == 1) return Decline("cannot share a launch");
    WrapForBatch(capacity, text, declarations, body);
  }
  const std::string entry = absl::StrCat(
      "sednn_", piece_.Work().front()->op.name(), "_", piece_.Work().size());
  absl::StrAppend(
      &text, "\nextern \"C\" __global__ void __launch_bounds__(",
      dimensions.threads_per_block,
      resident_blocks_ > 0 ? absl::StrCat(", ", resident_blocks_) : "", ") ",
      entry, "(", absl::StrJoin(declarations, ", "), ") {\n", body, "}\n\n}\n");
  return KernelSource{entry,   std::move(text), dimensions, workspace_size,
                      sizes(), maps_,           capacity};
}

}  // namespace sednn::gpu

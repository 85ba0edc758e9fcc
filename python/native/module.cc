#include "cli/commands.h"
#include "dnn/compiler/program/serialization.h"
#include "dnn/io/limits.h"
#include "python/native/bindings.h"
#include "support/file.h"

namespace sednn::python {
namespace {

const char* ExceptionName(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kInvalidArgument:
      return "InvalidArgumentError";
    case absl::StatusCode::kUnimplemented:
      return "UnsupportedError";
    case absl::StatusCode::kResourceExhausted:
      return "OutOfMemoryError";
    default:
      return "Error";
  }
}

nb::bytes Read(const std::string& path) {
  return ToBytes(Unwrap(WithoutGil([&] {
    return ReadFile(path, [](std::string_view start) {
      return LooksLikeExecutable(start) ? kMaxProtoBytes : kMaxGraphBytes;
    });
  })));
}

int RunCommand(const std::vector<nb::bytes>& words) {
  std::vector<const char*> arguments = {"sednn"};
  for (const nb::bytes& word : words) arguments.push_back(word.c_str());
  return cli::Main(static_cast<int>(arguments.size()), arguments.data());
}

}  // namespace

void Raise(const absl::Status& status) {
  // A message may quote bytes of a damaged file.
  const nb::object message =
      ToBytes(status.message()).attr("decode")("utf-8", "backslashreplace");
  PyErr_SetObject(nb::module_::import_("sednn.errors")
                      .attr(ExceptionName(status.code()))
                      .ptr(),
                  message.ptr());
  throw nb::python_error();
}

}  // namespace sednn::python

NB_MODULE(_native, module) {  // NOLINT: the macro takes it by value.
  using namespace sednn::python;
  // Frameworks hold executables until after the interpreter has ended.
  nb::set_leak_warnings(false);
  DefineArrays(module);
  DefineGraphs(module);
  DefineBuilder(module);
  DefinePlans(module);
  DefineOptions(module);
  DefineExecutables(module);
  DefineRepeats(module);
  DefineDevices(module);
  DefineLifetimes(module);
  DefineExecutableCache(module);
  DefineFrontend(module);
  DefineGroups(module);
  DefineXlaFfi(module);
  DefineHloPass(module);
  module.def("read_file", Read);
  module.def("write_file", [](const std::string& path, const nb::bytes& data) {
    Unwrap(sednn::WriteFile(path, ViewOf(data)));
  });
  module.def("looks_like_executable", [](const nb::bytes& data) {
    return sednn::LooksLikeExecutable(ViewOf(data));
  });
  module.def("run_command", RunCommand);
}

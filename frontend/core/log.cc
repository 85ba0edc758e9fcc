#include "frontend/core/log.h"

#include <cstdlib>
#include <fstream>
#include <iostream>

#include "absl/strings/ascii.h"
#include "frontend/core/description_json.h"
#include "frontend/core/nodes/kinds.h"

namespace sednn::frontend {
namespace {

// Empty if the log is off.
std::string LogPath() {
  const char* level = std::getenv("CUDNN_FRONTEND_LOG_INFO");
  const char* path = std::getenv("CUDNN_FRONTEND_LOG_FILE");
  const bool is_on =
      level != nullptr && *level != '\0' && std::string_view(level) != "0";
  return is_on && path != nullptr ? path : "";
}

absl::Status WriteLog(const std::string& path, const std::string& text) {
  std::ofstream file;
  std::ostream& out = path == "stdout"   ? std::cout
                      : path == "stderr" ? std::cerr
                                         : file;
  if (&out == &file) file.open(path, std::ios::app);
  if (out << text + "\n" << std::flush) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("cannot write to CUDNN_FRONTEND_LOG_FILE, ", path));
}

}  // namespace

absl::Status LogGraph(const Description& description) {
  const std::string path = LogPath();
  if (path.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(Json context, DescriptionToJson(description));
  for (Json& node : context["nodes"]) {
    ASSIGN_OR_RETURN(const NodeKind* const kind,
                     FindNodeKind(TextOf(node["kind"])));
    node["tag"] =
        absl::AsciiStrToUpper(kind->tag.empty() ? kind->name : kind->tag);
  }
  Json line;
  line["context"] = nullptr;
  for (const char* key : {"nodes", "tensors"}) {
    line[key] = std::move(context[key]);
    context.erase(key);
  }
  line["context"] = std::move(context);
  return WriteLog(path, Dump(line));
}

absl::Status LogPlan(const Executable& executable) {
  const std::string path = LogPath();
  return path.empty() ? absl::OkStatus() : WriteLog(path, executable.Explain());
}

}  // namespace sednn::frontend

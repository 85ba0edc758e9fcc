#include <ostream>

#include "frontend/api/client_graph.h"

namespace sednn::frontend {

fe::error_t ToError(const absl::Status& status) {
  using enum fe::error_code_t;
  if (status.ok()) return {};
  return {absl::IsInvalidArgument(status) ? INVALID_VALUE
          : absl::IsUnimplemented(status) ? GRAPH_NOT_SUPPORTED
                                          : GRAPH_EXECUTION_FAILED,
          std::string(status.message())};
}

}  // namespace sednn::frontend

namespace cudnn_frontend {

std::ostream& operator<<(std::ostream& out, error_code_t code) {
  return out << sednn::frontend::EnumName(code);
}

std::ostream& operator<<(std::ostream& out, const error_object& error) {
  return out << error.code << (error.is_good() ? "" : ": ") << error.err_msg;
}

}  // namespace cudnn_frontend

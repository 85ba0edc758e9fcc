#pragma once

#include <iosfwd>
#include <stdexcept>
#include <string>
#include <utility>

#include "enums.h"

namespace cudnn_frontend {

struct error_object {
  error_object() = default;
  error_object(error_code_t code, std::string message)
      : code(code), err_msg(std::move(message)) {}

  error_code_t get_code() const { return code; }
  std::string get_message() const { return err_msg; }
  bool is_good() const { return code == error_code_t::OK; }
  bool is_bad() const { return !is_good(); }
  bool operator==(error_code_t other) const { return code == other; }
  bool operator!=(error_code_t other) const { return code != other; }

  error_code_t code = error_code_t::OK;
  std::string err_msg;
};
using error_t = error_object;

std::ostream& operator<<(std::ostream& out, error_code_t code);
std::ostream& operator<<(std::ostream& out, const error_object& error);

// For clients that catch it. sednn returns its errors, and throws none.
class cudnnException : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace cudnn_frontend

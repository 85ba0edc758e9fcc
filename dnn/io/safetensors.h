#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "dnn/graph/graph.h"
#include "dnn/graph/tensor.h"
#include "support/mapped_file.h"

namespace sednn {

bool LooksLikeSafetensors(std::string_view start);

// The row-major tensors of a safetensors file, by name.
class Safetensors {
 public:
  // Reads only the header, and checks that the tensors fill the rest of the
  // file, with no gap or overlap.
  static absl::StatusOr<Safetensors> Parse(MappedFile file);

  std::vector<std::string> names() const;
  // Null if there is no such tensor.
  const Dims* DimsOf(const std::string& name) const;
  // The header's `__metadata__`.
  const std::map<std::string, std::string>& metadata() const {
    return metadata_;
  }

  // The tensor of the port's name, in the port's type. Floats convert to other
  // floats, and integers to other integers if every value fits.
  absl::StatusOr<Tensor> Read(const Port& port) const;

 private:
  struct Entry {
    std::string dtype;
    Dims dims;
    size_t offset = 0;
    size_t size = 0;
  };

  absl::Status ReadHeader(std::string_view text);
  absl::Status CheckRanges(size_t start) const;

  MappedFile file_;
  std::map<std::string, std::string> metadata_;
  std::map<std::string, Entry> entries_;
};

// Writes f4e2m1 as f16, i4 as i8 and b1 as bool.
std::string ToSafetensors(std::map<std::string, Tensor> tensors);

}  // namespace sednn

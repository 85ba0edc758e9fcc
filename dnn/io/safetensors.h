#pragma once

#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "dnn/graph/graph.h"
#include "dnn/graph/tensor.h"

namespace sednn {

bool LooksLikeSafetensors(std::string_view start);

// The row-major tensors of a safetensors file, by name.
class Safetensors {
 public:
  // Checks that every tensor lies inside the file.
  static absl::StatusOr<Safetensors> Parse(std::string contents);

  bool contains(const std::string& name) const {
    return entries_.contains(name);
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

  std::string contents_;
  std::map<std::string, Entry> entries_;
};

// Writes f4e2m1 as f16, i4 as i8 and b1 as bool.
std::string ToSafetensors(std::map<std::string, Tensor> tensors);

}  // namespace sednn

#pragma once

#include "absl/strings/str_cat.h"
#include "dnn/ops/ops.h"
#include "tests/conformance/cases.h"

// The cases of each family of ops. In their text, ";" ends a line.
namespace sednn {

struct Cases {
  // Adds a case per type, which stands for $T.
  void Add(std::string_view name, const std::vector<std::string_view>& types,
           std::string_view required, std::string_view text,
           const Case::Data& data = {});
  void AddSample(std::string_view name, std::string_view text);
  // The text gives `y`, and from an input `dy` an output "dX" for inputs X.
  void AddGradient(std::string_view name, std::string_view text);

  std::vector<Case> cases;
  std::vector<Sample> samples;
  std::vector<Case> gradients;
};

// " strides[...]", and an input of type $T that has them.
std::string ChannelsLast(const Dims& dims);
std::string Image(std::string_view name, const Dims& dims);
// Inputs of one type, as in Inputs("s b", "f32[8]").
std::string Inputs(std::string_view names, std::string_view type);
std::string Outputs(std::string_view names);

void AddAttention(Cases& c);
void AddConvolutions(Cases& c);
void AddEmpty(Cases& c);
void AddFusedProducts(Cases& c);
void AddKernels(Cases& c);
void AddLines(Cases& c);
void AddMatmuls(Cases& c);
void AddNans(Cases& c);
void AddNorms(Cases& c);
void AddPointwise(Cases& c);
void AddPooling(Cases& c);
void AddQuantization(Cases& c);
void AddRandom(Cases& c);
void AddReductions(Cases& c);
void AddRowLoops(Cases& c);
void AddSequences(Cases& c);
void AddShapes(Cases& c);
void AddTiledConvolutions(Cases& c);

}  // namespace sednn

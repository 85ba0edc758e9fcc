#include "hlo/image_layouts.h"

#include <algorithm>

#include "dnn/graph/strides.h"

namespace sednn::hlo {
namespace {

// Whether the elements of its result lie as those of its like-shaped operands.
bool KeepsAxes(const Dataflow& flow, const Instruction* x) {
  const Translation* own = flow.translation(x);
  return own != nullptr && own->work != Work::kView &&
         own->work <= Work::kPooling;
}

}  // namespace

PortStrides ChooseImageLayouts(const Dataflow& flow) {
  std::set<const Instruction*> images;
  Instructions pending;
  const auto add = [&](const Instruction* x) {
    if (images.insert(x).second) pending.push_back(x);
  };
  for (const Instruction* x : flow.live()) {
    const auto& axes = x->proto->convolution_dimension_numbers();
    if (!flow.Does(x, Work::kConvolution) || axes.input_batch_dimension() != 0)
      continue;
    if (axes.input_feature_dimension() == 1) add(x->operands[0]);
    if (axes.output_batch_dimension() == 0 &&
        axes.output_feature_dimension() == 1) {
      add(x);
    }
  }
  PortStrides strides;
  while (!pending.empty()) {
    const Instruction* x = pending.back();
    pending.pop_back();
    const auto is_alike = [&](const Instruction* other) {
      return other->type.rank() == x->type.rank() &&
             other->dims()[0] == x->dims()[0] &&
             other->dims()[1] == x->dims()[1];
    };
    for (const Instruction* source : flow.sources(x)) {
      if (KeepsAxes(flow, x) && is_alike(source)) add(source);
    }
    for (const Instruction* user : flow.users(x)) {
      if (KeepsAxes(flow, user) && is_alike(user)) add(user);
    }
    // A program's own arguments and results are row-major.
    const Instruction* root = flow.computation().root;
    if (!x->Is("parameter") && x != root &&
        std::ranges::count(flow.users(x), root) == 0) {
      strides[x] = ChannelsLastStrides(x->dims());
    }
  }
  return strides;
}

}  // namespace sednn::hlo

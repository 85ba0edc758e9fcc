#include "cudnn_frontend/to_json.h"

#include "frontend/core/description_json.h"

namespace sednn::frontend {
namespace {

struct ArgumentWriter {
  Json operator()(double real) const { return FromReal(real); }
  Json operator()(const TensorPtr& tensor) const {
    return tensor ? TensorToJson(*tensor) : Json();
  }
  Json operator()(const std::vector<TensorPtr>& tensors) const {
    Json list = Json::array();
    for (const TensorPtr& tensor : tensors) list.push_back((*this)(tensor));
    return list;
  }
  // Only whether there is one.
  Json operator()(const ScoreMod& function) const {
    return function != nullptr;
  }
  Json operator()(const auto& plain) const { return plain; }
};

}  // namespace

std::string PrintTensor(const Spec& tensor) {
  return Dump(TensorToJson(tensor));
}

std::string PrintArguments(const Arguments& arguments) {
  Json json = Json::object();
  for (const auto& [name, argument] : arguments)
    json[name] = std::visit(ArgumentWriter(), argument);
  return Dump(json);
}

}  // namespace sednn::frontend

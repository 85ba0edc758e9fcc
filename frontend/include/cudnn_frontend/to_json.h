// Conversions to the client's `nlohmann::json`. Only a graph's is read back.
#pragma once

#include "graph.h"

namespace sednn::frontend {

std::string PrintTensor(const cudnn_frontend::graph::Tensor_attributes& tensor);
std::string PrintArguments(const Arguments& arguments);

template <typename Json, typename Self>
void to_json(Json& json, const Attributes<Self>& attributes) {
  json = Json::parse(PrintArguments(attributes.arguments()));
}

}  // namespace sednn::frontend

namespace cudnn_frontend::graph {

template <typename Json>
void to_json(Json& json, const Tensor_attributes& tensor) {
  json = Json::parse(sednn::frontend::PrintTensor(tensor));
}

template <typename Json>
void to_json(Json& json, const Graph& graph) {
  graph.serialize(json);
}

}  // namespace cudnn_frontend::graph

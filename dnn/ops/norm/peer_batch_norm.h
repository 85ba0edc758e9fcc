// cuDNN's batch norm over several GPUs, for programs that own its buffers.
#pragma once

#include <array>

#include "dnn/ops/norm/norm.h"

namespace sednn {

struct PeerBatchNormOp {
  static constexpr std::array<std::string_view, 8> kPeers = {
      "peer0", "peer1", "peer2", "peer3", "peer4", "peer5", "peer6", "peer7"};

  bool backward = false;

  const OpInfo& Info() const;
  absl::StatusOr<Types> Infer(const OperandTypes& in);
};

}  // namespace sednn

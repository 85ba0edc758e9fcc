#include "dnn/ops/norm/peer_batch_norm.h"

#include "support/status.h"

namespace sednn {
namespace {

OpInfo WithPeers(OpInfo info, std::string_view name, std::string_view doc) {
  info.name = name;
  info.kind = OpKind::kAnchor;
  info.doc = doc;
  info.needs_peers = true;
  for (const std::string_view peer : PeerBatchNormOp::kPeers)
    info.operands.push_back({peer, OperandSpec::kOptional});
  return info;
}

}  // namespace

const OpInfo& PeerBatchNormOp::Info() const {
  static const OpInfo infos[] = {
      WithPeers(NormOp{Norm::kBatch}.Info(), "peer_batch_norm",
                "`batch_norm` over the equal batches of 2 to 8 GPUs, for "
                "cudnn-frontend's `peer_stats`. Only cuDNN runs it. It writes "
                "to the buffers `peer0` and on, one on each GPU, and waits for "
                "the other GPUs."),
      WithPeers(NormBackwardOp{Norm::kBatch}.Info(), "peer_batch_norm_backward",
                "Its gradients, likewise.")};
  return infos[backward];
}

absl::StatusOr<Types> PeerBatchNormOp::Infer(const OperandTypes& in) {
  const size_t first = Info().operands.size() - kPeers.size();
  size_t count = 0;
  for (size_t n = 0; n < kPeers.size(); ++n) {
    if (!in.has(first + n)) continue;
    if (n != count++ || in[first + n].dtype != kF32 ||
        in[first + n] != in[first])
      return Invalid("needs peers from peer0 on, in f32 and of equal dims");
  }
  if (count < 2) return Invalid("needs two peers or more");
  OperandTypes own = in;
  own.resize(first);
  return backward ? NormBackwardOp{Norm::kBatch}.Infer(own)
                  : NormOp{Norm::kBatch}.Infer(own);
}

}  // namespace sednn

// A spelled-out attention, and the sizes with which the ops can take it.
#pragma once

#include <optional>

#include "dnn/compiler/rewrites/attention/uses.h"

namespace sednn::spelled {

// The op's dims for a bias or a mask, which has all of an axis or one element.
std::optional<Dims> ScoreExtents(const Dims& frame, const Place& place);

struct AttentionMatch {
  // `frame` with a fifth axis.
  Dims FrameOf(int64_t width) const;
  // Of an operand or its gradient, by the operand's name.
  int64_t WidthOf(std::string_view operand) const;
  // The extents of q, k, v or do in its frame. The op's dims leave out the
  // queries or the keys. Nothing if the frame does not suit it or its gradient.
  std::optional<Dims> OperandExtents(std::string_view operand) const;

  Scores scores;
  Uses uses;
  Dims frame;  // [B, H, Sq, Skv]
};

// The attention around `node`, a softmax or the `exp` of one. Nothing if there
// is none, if the ops would be less precise, or if they would not pay.
std::optional<AttentionMatch> MatchAttention(const Graph& graph,
                                             const Node& node);

}  // namespace sednn::spelled

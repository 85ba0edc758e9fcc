// Ragged tensors, whose offsets count elements, as sednn's packed ones. A
// ragged [B, H, S, D] is rows [1, H, tokens, D], and sample b starts at token
// offset[b].
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "frontend/core/translation.h"

namespace sednn::frontend {

// Of a ragged tensor's shape, which has 4 dims.
int64_t TokenStride(const Shape& shape);
// The tokens that fit in so many elements.
int64_t TokensIn(const Shape& shape, int64_t elements);

// One ragged tensor.
class RaggedRows {
 public:
  // Without its buffer, it is taken to have room for `tokens`.
  static absl::StatusOr<RaggedRows> Create(Translation& t, const Spec& spec,
                                           const Dims& dims,
                                           std::optional<int64_t> tokens);

  const Spec& spec() const { return *spec_; }
  Value offsets() const { return offsets_; }
  int64_t tokens() const { return storage_.dims[2]; }
  int64_t longest() const { return longest_; }

  Value Read() const { return t_->Read(*spec_, storage_); }
  // Tokens outside the samples keep what they hold, unless all become NaN.
  void Write(Value rows, Value offsets, Value lengths, Value faulty) const;
  // Gives [B, H, S, D], with zeros past each sample's end.
  Value Unpack(Value rows, std::optional<Value> lengths = {}) const;
  // Gives `count` tokens of rows.
  Value Pack(Value dense, int64_t count) const;

  // For each sample, whether it has tokens that do not lie where `leader`'s do.
  // `CheckOffsets` says the same of offsets that the host can read.
  Value Misplaces(const RaggedRows& leader, Value lengths) const;

 private:
  Translation* t_ = nullptr;
  const Spec* spec_ = nullptr;
  int64_t batch_ = 0;
  int64_t longest_ = 0;
  int64_t stride_ = 1;
  Value elements_;
  Value offsets_;  // In tokens.
  Storage storage_;
};

// The tensors that have a row per query, or per key, all stored as the first
// is.
class RaggedSide {
 public:
  using Members = std::vector<std::pair<const Spec*, Dims>>;

  static absl::StatusOr<RaggedSide> Create(Translation& t,
                                           const Members& tensors,
                                           const Spec* lengths,
                                           std::optional<int64_t> tokens);

  // Null unless the first tensor is ragged.
  const RaggedRows* packed() const { return is_packed_ ? &rows_[0] : nullptr; }
  // These are null without lengths, and without a ragged tensor.
  Value lengths() const { return lengths_; }
  Value faults() const { return faults_; }  // By sample.

  Value Read(const Spec& spec) const;
  void Write(const Spec& spec, Value value, Value faulty) const;

 private:
  const RaggedRows* Find(const Spec& spec) const;
  int64_t PackedTokens() const;

  Translation* t_ = nullptr;
  std::vector<RaggedRows> rows_;
  bool is_packed_ = false;
  Value lengths_;
  Value faults_;
};

// Whether the offsets misplace any sample. Null if no tensor is ragged.
Value AnyFault(const RaggedSide& queries, const RaggedSide& keys);
// NaN if `faulty`, which may be null. A GPU cannot return an error, and its
// results must not look valid.
Value Spoiled(Value value, Value faulty);

}  // namespace sednn::frontend

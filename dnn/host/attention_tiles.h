// What attention's forward and backward share: finding a sample's rows, and
// computing its scores a tile at a time.
#pragma once

#include <optional>

#include "dnn/host/attention_function.h"

namespace sednn::host {

template <typename T>
class AttentionTiles {
 public:
  // The queries or the keys of a sample.
  struct Extent {
    int64_t start = 0;  // In a packed tensor.
    int64_t length = 0;
  };
  struct Head {
    int64_t batch;
    int64_t head;  // Of the queries.
    Extent queries;
    Extent keys;
  };
  // Row-major.
  struct Dense {
    Matrix<T> matrix() const {
      return {values.data(), rows, columns, columns, 1};
    }
    T& operator()(int64_t i, int64_t j) { return values[i * columns + j]; }

    int64_t rows;
    int64_t columns;
    std::vector<T> values = std::vector<T>(rows * columns);
  };
  // Where a key is not `visible` the other three are -inf, 0 and 0.
  struct Scores {
    std::vector<uint8_t> visible;
    Dense score;
    Dense slope;    // Of score_mod.
    Dense dropout;  // The factor for a probability.
  };

  // What one read of an aux operand adds to its gradient, for each score of a
  // tile.
  struct AuxTerms {
    std::string_view aux;
    std::vector<int64_t> positions;  // Row-major, or -1 for none.
    std::vector<T> values;
  };

  AttentionTiles(const AttentionOp& op, const Call& call);
  AttentionTiles(const AttentionTiles&) = delete;

  // Whether the result is there and used.
  bool Wants(std::string_view result) const;
  const TensorView& result(std::string_view name) const {
    return out_.at(name);
  }
  // An element of an operand that broadcasts, or `otherwise` if it is absent.
  template <typename U = T>
  U Number(std::string_view operand, const Dims& index = {},
           U otherwise = 1) const;

  // The seed for 0, and the offset for 1.
  int64_t State(int64_t part) const { return Number<int64_t>("state", {part}); }

  Head HeadAt(int64_t batch, int64_t head) const;
  // The rows that this head reads of an operand.
  Dense Load(std::string_view operand, const Head& head, Span rows) const;
  // Writes the rows of a result that belong to this head, if it is wanted.
  void Store(std::string_view result, const Head& head, Span rows,
             const Dense& values) const;
  // Scales and stores o or a gradient. For FP8, returns its largest magnitude
  // before that.
  T Finish(std::string_view result, T descale, const Head& head, Span rows,
           Dense values) const;
  void StoreAmax(std::string_view result,
                 const std::vector<T>& magnitudes) const;

  // Whether the band hides a whole tile.
  bool Hides(const Head& head, Span queries, Span keys) const;
  Scores ScoresOf(const Head& head, Span queries, Span keys, const Dense& q,
                  const Dense& k) const;
  // `ds` is the gradient of the scores after their modification.
  std::vector<AuxTerms> AuxTermsOf(const Head& head, Span queries, Span keys,
                                   const Dense& q, const Dense& k,
                                   const std::vector<uint8_t>& visible,
                                   const Dense& ds) const;
  // Dropout's choices from `state`, as 1 or 0.
  void Draw(const ScoreRow& row, T* keep) const;
  // Rounds to FP8 between the scales of `name`, "s" or "dp".
  void Quantize(std::string_view name, DType dtype, Dense& x) const;

  static Dense Times(const Matrix<T>& a, const Matrix<T>& b);
  // These two pass NaN on.
  static T Max(T a, T b) { return a > b || a != a ? a : b; }
  static T Amax(const Dense& x);

 private:
  Extent ExtentOf(std::string_view lengths, std::string_view offsets,
                  std::string_view packed, int64_t batch, int64_t most) const;
  // Query i sees the keys in [i + first, i + second].
  std::pair<int64_t, int64_t> Band(const Head& head) const;
  // Nothing for a row on a page that does not exist.
  std::optional<int64_t> RowOffset(std::string_view name,
                                   const TensorView& tensor, const Head& head,
                                   int64_t row) const;
  // A row of an operand that broadcasts to the scores.
  std::vector<T> Row(std::string_view operand, const ScoreRow& row) const;
  // q kᵀ with its scales, as score_mod sees it.
  Dense ScaledProduct(const Dense& q, const Dense& k) const;
  void Modify(const ScoreRow& row, T* scores, T* slopes) const;

  const AttentionOp& op_;
  ByName<TensorView> in_;
  ByName<TensorView> out_;
  std::optional<RowFunction> score_mod_;  // Gives the score and its slope.
  std::optional<RowFunction> mask_mod_;
  // Gives a position and a partial derivative for each of `aux_read_names_`.
  std::optional<RowFunction> aux_reads_;
  std::vector<std::string_view> aux_read_names_;
};

}  // namespace sednn::host

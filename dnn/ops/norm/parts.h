#pragma once

#include "dnn/ops/constant.h"

// What the definitions of the norms share.
namespace sednn::norm_parts {

inline constexpr OperandSpec kScale = {"scale", OperandSpec::kData,
                                       Range{0.5, 1.5}};
inline constexpr OperandSpec kBias = {"bias", OperandSpec::kData,
                                      Range{-0.5, 0.5}};
inline constexpr OperandSpec kMean = {"mean", OperandSpec::kData,
                                      Range{-0.5, 0.5}};
inline constexpr OperandSpec kInvStd = {"inv_std", OperandSpec::kData,
                                        Range{0.5, 1.5}};
inline constexpr OperandSpec kRunningMean = {
    "running_mean", OperandSpec::kOptional, Range{-0.5, 0.5}};
inline constexpr OperandSpec kRunningVariance = {
    "running_variance", OperandSpec::kOptional, Range{0.5, 1.5}};
inline constexpr OperandSpec kMomentum = {"momentum", OperandSpec::kParameter,
                                          Range{0.01, 0.5}, 0.1};
inline constexpr OperandSpec kEpsilon = {"epsilon", OperandSpec::kParameter,
                                         Range{1e-6, 1e-3}, 1e-5};

// Checks that those operands in slots [first, end) that are given are floats
// with `dims`.
absl::Status CheckAll(const OpInfo& info, const OperandTypes& in, size_t first,
                      size_t end, const Dims& dims);

// Appends the types of the running statistics, in `slot` and the next, if they
// are given.
absl::Status AddRunningTypes(const OperandTypes& in, size_t slot,
                             Types& results);

// Appends their next values. `in` starts at their slots, which momentum
// follows. The variance is the biased one, of `count` elements.
void AddRunningValues(absl::Span<const Value> in, Value mean, Value variance,
                      int64_t count, std::vector<Value>& results);

// Dims that broadcast a value per channel against x [N, C, ...].
Dims PerChannel(const Dims& x);

// Checks such an x, and gives the type of a statistic.
absl::StatusOr<TensorType> StatisticOf(const TensorType& x);

// The sum over the axes where `dims` has a 1, which it keeps.
Value SumTo(Value x, const Dims& dims);

// `value` with other dims, in the accumulator type of `x`.
Value Beside(Value x, Value value, const Dims& dims);

// `value`, with the dims and type of `model`.
Value Like(Value model, Value value);

}  // namespace sednn::norm_parts

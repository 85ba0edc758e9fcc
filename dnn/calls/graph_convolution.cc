// The text of a graph convolution: `uid:[type]name(uid,uid);` for each op.
#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "dnn/calls/convolution.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/reduce.h"
#include "dnn/runners.h"
#include "support/status.h"

namespace sednn::dnn {
namespace {

constexpr size_t kMaxTextBytes = 64 << 10;

struct Mode {
  enum Second : uint8_t { kNothing, kTensor, kScalar };

  std::string_view name;
  std::string_view op;
  Second second = kNothing;
};

constexpr Mode kModes[] = {{"conv", "conv"},
                           {"relu", "relu"},
                           {"elu", "elu"},
                           {"amax", "reduce_amax"},
                           {"add", "add", Mode::kTensor},
                           {"min", "min", Mode::kTensor},
                           {"max", "max", Mode::kTensor},
                           {"scale", "mul", Mode::kScalar},
                           {"invscale", "div", Mode::kScalar}};

constexpr std::pair<std::string_view, DataType> kTypes[] = {
    {"f8e4m3fn", DataType::kF8E4M3FN},
    {"f8e5m2", DataType::kF8E5M2},
    {"bf16", DataType::kBF16},
    {"f16", DataType::kHalf},
    {"f32", DataType::kFloat}};

struct Statement {
  int64_t uid = 0;
  DataType type = DataType::kFloat;
  const Mode* mode = nullptr;
  Dims operands;
};

absl::StatusOr<int64_t> ParseUid(std::string_view text) {
  int64_t uid = 0;
  if (absl::SimpleAtoi(text, &uid)) return uid;
  return Invalid("\"%s\" is no uid", text);
}

absl::StatusOr<Statement> ParseStatement(std::string_view text) {
  std::vector<std::string_view> parts;
  for (const std::string_view mark : {":[", "]", "(", ")"}) {
    const size_t end = text.find(mark);
    if (end == std::string_view::npos) return Invalid("expected \"%s\"", mark);
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + mark.size());
  }
  if (!text.empty()) return Invalid("expected \";\" after \")\"");
  Statement statement;
  ASSIGN_OR_RETURN(statement.uid, ParseUid(parts[0]));
  const auto* const type = std::ranges::find(
      kTypes, parts[1], [](const auto& entry) { return entry.first; });
  if (type == std::end(kTypes)) return Invalid("unknown type \"%s\"", parts[1]);
  statement.type = type->second;
  statement.mode = std::ranges::find(kModes, parts[2], &Mode::name);
  if (statement.mode == std::end(kModes))
    return Invalid("unknown op \"%s\"", parts[2]);
  if (parts[3].empty()) return statement;
  for (const std::string_view operand : absl::StrSplit(parts[3], ',')) {
    ASSIGN_OR_RETURN(statement.operands.emplace_back(), ParseUid(operand));
  }
  return statement;
}

class Reader {
 public:
  explicit Reader(const GraphConvProblem& problem) : problem_(problem) {}

  absl::Status Add(std::string_view text) {
    ASSIGN_OR_RETURN(const Statement statement, ParseStatement(text));
    const auto& [uid, type, mode, operands] = statement;
    const bool is_conv = mode->name == "conv";
    if (is_conv != uids_.empty())
      return Invalid("conv must be the first op, and the only one");
    const size_t most = is_conv ? 0 : mode->second == Mode::kNothing ? 1 : 2;
    if (operands.size() > most || (operands.empty() && !is_conv))
      return Invalid("%s cannot take %d operands", mode->name, operands.size());
    if (results_.contains(uid)) return Invalid("uid %d is defined twice", uid);
    for (const int64_t operand : operands) {
      if (!results_.contains(operand))
        return Invalid("uid %d is not defined above", operand);
      read_.insert(operand);
    }
    const Value value =
        is_conv ? Convolve(t_, problem_.input_type, problem_.input_descriptor,
                           problem_.filter_descriptor,
                           problem_.convolution_descriptor, /*exact=*/true)
                : Apply(statement);
    results_[uid] = {type, Convert(value, Memory(type, Dims{}).dtype)};
    uids_.push_back(uid);
    return t_.status();
  }

  absl::StatusOr<Graph> Finish() && {
    for (const int64_t uid : uids_) {
      const auto& [type, value] = results_.at(uid);
      if (!read_.contains(uid))
        t_.Output(absl::StrCat("result ", uid), value,
                  Like(type, value.dims().empty()));
    }
    return std::move(t_).Finish();
  }

 private:
  struct Result {
    DataType type;
    Value value;
  };

  Memory Like(DataType type, bool is_scalar) const {
    return is_scalar ? Memory(type, Dims{})
                     : Memory(type, problem_.output_descriptor);
  }

  Value Apply(const Statement& statement) {
    const Mode& mode = *statement.mode;
    const Result& first = results_.at(statement.operands[0]);
    const Value x = InFloat(first.value);
    if (mode.name == "amax")
      return x.dims().empty() ? Pointwise("abs", {x})
                              : ReduceAmax(x, {RowMajorOrder(x.type().rank())});
    if (mode.second == Mode::kNothing) return Pointwise(mode.op, {x});
    const Value second =
        statement.operands.size() == 2
            ? results_.at(statement.operands[1]).value
            : t_.Input(absl::StrCat("operand of ", statement.uid),
                       Like(first.type, mode.second == Mode::kScalar));
    return Pointwise(mode.op, {x, InFloat(second)});
  }

  const GraphConvProblem& problem_;
  Translator t_{"graph convolution"};
  Dims uids_;
  std::map<int64_t, Result> results_;
  std::set<int64_t> read_;
};

}  // namespace

absl::StatusOr<Graph> GraphConvProblem::ToGraph() const {
  if (kind != ConvolutionKind::FORWARD &&
      kind != ConvolutionKind::FORWARD_GRAPH)
    return WrongKind(kind);
  if (serialized_graph.size() > kMaxTextBytes)
    return Invalid("the serialized graph is past the limit of %d bytes",
                   kMaxTextBytes);
  std::string text = absl::AsciiStrToLower(serialized_graph);
  std::erase_if(text, absl::ascii_isspace);
  if (text.empty()) return Invalid("the serialized graph is empty");
  if (text.back() != ';')
    return Invalid("the serialized graph must end with \";\"");
  text.pop_back();
  Reader reader(*this);
  for (const std::string_view statement : absl::StrSplit(text, ';'))
    RETURN_IF_ERROR(WithContext(absl::StrCat("in \"", statement, "\""),
                                reader.Add(statement)));
  return std::move(reader).Finish();
}

}  // namespace sednn::dnn

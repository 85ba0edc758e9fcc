#include <algorithm>
#include <map>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "dnn/io/lexer.h"
#include "dnn/io/limits.h"
#include "dnn/io/text.h"
#include "dnn/ops/ops.h"
#include "support/spelling.h"
#include "support/status.h"

namespace sednn {
namespace {

// What the parentheses of a call hold.
struct Arguments {
  std::vector<Operand> operands;
  std::vector<Attribute> attributes;
  ByName<Operand> by_keyword;
};

// The file, or a function in braces.
struct Scope {
  GraphBuilder builder;
  std::map<std::string, Value> values;
};

class Parser {
 public:
  explicit Parser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  absl::StatusOr<Graph> Run() {
    while (position_ < tokens_.size()) {
      const std::string where = absl::StrCat("line ", Peek().line);
      RETURN_IF_ERROR(WithContext(where, Statement()));
    }
    return std::move(scope_->builder).Build();
  }

 private:
  const Token& Peek(size_t ahead = 0) const {
    return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
  }

  // Whether the token is this symbol, or this keyword in any letter case.
  bool Sees(std::string_view text, size_t ahead = 0) const {
    return Peek(ahead).kind != Token::kQuoted &&
           absl::EqualsIgnoreCase(Peek(ahead).text, text);
  }

  bool Accept(std::string_view text) {
    if (!Sees(text)) return false;
    ++position_;
    return true;
  }

  absl::Status Expected(std::string_view what) const {
    if (Peek().kind == Token::kEndOfLine) {
      return Invalid("expected %s before the end of the line", what);
    }
    return Invalid("expected %s, found \"%s\"", what, Peek().text);
  }

  absl::Status CountItem() { return CheckGraphSize(++items_); }

  absl::Status Expect(std::string_view symbol) {
    if (Accept(symbol)) return absl::OkStatus();
    return Expected(absl::StrCat("\"", symbol, "\""));
  }

  absl::StatusOr<std::string> Name(std::string_view what = "a name") {
    if (Peek().kind == Token::kNumber && what == "a name") {
      return Invalid(
          "expected a name, found %1$s; one that starts with a digit needs "
          "quotes, as \"%1$s\"",
          Peek().text);
    }
    if (Peek().kind != Token::kWord && Peek().kind != Token::kQuoted) {
      return Expected(what);
    }
    return tokens_[position_++].text;
  }

  absl::StatusOr<int64_t> Integer() {
    int64_t value = 0;
    if (Peek().kind != Token::kNumber ||
        !absl::SimpleAtoi(Peek().text, &value)) {
      return Expected("a 64-bit integer");
    }
    ++position_;
    return value;
  }

  bool SeesNumber() const {
    return Peek().kind == Token::kNumber || Sees("inf") || Sees("nan");
  }

  absl::StatusOr<double> Real() {
    double value = 0;
    if (!absl::SimpleAtod(Peek().text, &value)) return Expected("a number");
    ++position_;
    return value;
  }

  absl::StatusOr<Operand> NumberOperand() {
    int64_t integer = 0;
    // As an integer, -0 would lose its sign.
    if (absl::SimpleAtoi(Peek().text, &integer) && integer != 0)
      return Integer();
    return Real();
  }

  absl::StatusOr<Dims> List() {
    RETURN_IF_ERROR(Expect("["));
    Dims list;
    while (!Accept("]")) {
      ASSIGN_OR_RETURN(list.emplace_back(), Integer());
      if (!Accept(",") && !Sees("]")) return Expected("\",\" or \"]\"");
    }
    return list;
  }

  // As `{t = tanh(x), mul(t, t)}`. Names that it does not define are its
  // inputs.
  absl::StatusOr<Subgraph> Function(int depth) {
    Scope inner = {GraphBuilder("", kF64)};
    const absl::Cleanup leave = [this, outer = std::exchange(scope_, &inner)] {
      scope_ = outer;
    };
    while (Sees("=", 1)) {
      ASSIGN_OR_RETURN(const std::string name, Name());
      RETURN_IF_ERROR(Expect("="));
      ASSIGN_OR_RETURN(const std::vector<Value> results, Call(name, depth + 1));
      RETURN_IF_ERROR(Define(name, results[0]));
      RETURN_IF_ERROR(Expect(","));
    }
    ASSIGN_OR_RETURN(const Operand result, Expression("", depth));
    RETURN_IF_ERROR(Expect("}"));
    inner.builder.Output(
        "result", result.number ? Constant(inner.builder, *result.number, kF64)
                                : result.value);
    ASSIGN_OR_RETURN(const Graph graph, std::move(inner.builder).Build());
    return Subgraph(graph);
  }

  absl::StatusOr<AttributeValue> Literal(int depth) {
    if (Accept("{")) {
      absl::StatusOr<Subgraph> function = Function(depth);
      error_has_node_ = false;  // The call that takes it adds its name too.
      return function;
    }
    if (Sees("[")) return List();
    if (Accept("true")) return true;
    if (Accept("false")) return false;
    if (Peek().text != "-0") {  // An integer would lose that sign.
      if (const auto integer = Integer(); integer.ok()) return *integer;
    }
    if (SeesNumber()) return Real();
    ASSIGN_OR_RETURN(std::string word, Name("a value"));
    if (const auto dtype = ParseDType(word); dtype.ok()) return *dtype;
    return word;
  }

  absl::StatusOr<Value> Lookup(const std::string& name) {
    if (const auto found = scope_->values.find(name);
        found != scope_->values.end()) {
      return found->second;
    }
    if (scope_ != &file_)
      return scope_->values[name] = scope_->builder.Input(name, kF64, {});
    std::vector<std::string_view> known;
    known.reserve(scope_->values.size());
    for (const auto& [defined, value] : scope_->values)
      known.push_back(defined);
    return Invalid("\"%s\" is not defined above%s", name,
                   DidYouMean(name, known));
  }

  absl::Status Define(const std::string& name, Value value) {
    if (scope_->values.emplace(name, value).second) return absl::OkStatus();
    return Invalid("\"%s\" is defined twice", name);
  }

  absl::StatusOr<Operand> Expression(std::string_view node, int depth) {
    if (SeesNumber() && !scope_->values.contains(Peek().text))
      return NumberOperand();
    if (Sees("(", 1)) {
      ASSIGN_OR_RETURN(const std::vector<Value> results, Call(node, depth + 1));
      return results[0];
    }
    ASSIGN_OR_RETURN(const std::string name, Name("an operand"));
    return Lookup(name);
  }

  absl::Status KeywordArgument(const OpInfo& info, std::string_view node,
                               int depth, Arguments& arguments) {
    ASSIGN_OR_RETURN(std::string keyword, Name());
    RETURN_IF_ERROR(Expect("="));
    for (const OperandSpec& spec : info.operands) {
      if (!absl::EqualsIgnoreCase(spec.name, keyword)) continue;
      if (!spec.by_keyword()) {
        return Invalid("%s goes by position, not by keyword", keyword);
      }
      if (arguments.by_keyword.contains(spec.name)) {
        return Invalid("%s is given twice", keyword);
      }
      ASSIGN_OR_RETURN(arguments.by_keyword[spec.name],
                       Expression(node, depth));
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(AttributeValue value,
                     WithContext("attribute " + keyword, Literal(depth)));
    arguments.attributes.push_back({std::move(keyword), std::move(value)});
    return absl::OkStatus();
  }

  absl::StatusOr<Arguments> ArgumentList(const OpInfo& info,
                                         std::string_view node, int depth) {
    Arguments arguments;
    RETURN_IF_ERROR(Expect("("));
    while (!Accept(")")) {
      if (Sees("=", 1)) {
        RETURN_IF_ERROR(KeywordArgument(info, node, depth, arguments));
      } else {
        ASSIGN_OR_RETURN(const Operand operand, Expression(node, depth));
        arguments.operands.push_back(operand);
      }
      if (!Accept(",") && !Sees(")")) return Expected("\",\" or \")\"");
    }
    RETURN_IF_ERROR(
        PlaceKeywordOperands(info, arguments.by_keyword, arguments.operands));
    return arguments;
  }

  // `node` names the statement, for errors.
  absl::StatusOr<std::vector<Value>> Call(std::string_view node, int depth) {
    if (depth > kMaxNesting) {
      return Invalid("calls nest past the limit of %d", kMaxNesting);
    }
    RETURN_IF_ERROR(CountItem());
    if (!Sees("(", 1)) return Expected("a call such as relu(x)");
    ASSIGN_OR_RETURN(const std::string name, Name("an op"));
    ASSIGN_OR_RETURN(Op op, WithContext(Describe("node", node), FindOp(name)));
    const std::string where = Describe(op.name(), node);
    absl::StatusOr<Arguments> arguments = ArgumentList(op.info(), node, depth);
    if (!arguments.ok()) {
      // Only the innermost call puts its name before an error.
      return std::exchange(error_has_node_, true)
                 ? arguments.status()
                 : WithContext(where, arguments.status());
    }
    const absl::StatusOr<Op> configured =
        op.WithAttributes(arguments->attributes);
    scope_->builder.Fail(WithContext(where, configured.status()));
    std::vector<Value> results = Apply(scope_->builder, configured.value_or(op),
                                       std::move(arguments->operands), node);
    error_has_node_ = !scope_->builder.status().ok();
    RETURN_IF_ERROR(scope_->builder.status());
    return results;
  }

  absl::Status Assignment() {
    std::vector<std::string> names;
    do {
      ASSIGN_OR_RETURN(names.emplace_back(), Name());
    } while (Accept(","));
    if (!Accept("=")) {
      return Invalid(
          "\"%s\" starts no statement%s; expected input, weight, scalar, "
          "output or NAME = op(...)",
          names[0],
          DidYouMean(names[0], {"input", "weight", "scalar", "output"}));
    }
    ASSIGN_OR_RETURN(const std::vector<Value> results, Call(names[0], 0));
    if (names.size() > results.size()) {
      return Invalid("%s: %d names are given, but the op has %d result(s)",
                     Describe("node", names[0]), names.size(), results.size());
    }
    for (size_t i = 0; i < names.size(); ++i) {
      RETURN_IF_ERROR(
          Define(names[i], scope_->builder.Name(results[i], names[i])));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<OutputOptions> PortOptions(bool output) {
    RETURN_IF_ERROR(CountItem());
    OutputOptions options;
    while (Peek().kind != Token::kEndOfLine) {
      if (!options.strides && Accept("strides")) {
        ASSIGN_OR_RETURN(options.strides, List());
      } else if (!options.uid && Accept("uid")) {
        ASSIGN_OR_RETURN(options.uid, Integer());
      } else if (output && options.aliases.empty() && Accept("aliases")) {
        ASSIGN_OR_RETURN(options.aliases, Name());
      } else {
        return Expected(output ? "strides, uid or aliases, each at most once"
                               : "strides or uid, each at most once");
      }
    }
    return options;
  }

  absl::StatusOr<TensorType> Type() {
    RETURN_IF_ERROR(Expect(":"));
    ASSIGN_OR_RETURN(const std::string name, Name("a type such as f32[2,3]"));
    TensorType type;
    ASSIGN_OR_RETURN(type.dtype, ParseDType(name));
    if (Sees("[")) {
      ASSIGN_OR_RETURN(type.dims, List());
    }
    return type;
  }

  absl::Status Input(Role role) {
    ASSIGN_OR_RETURN(const std::string name, Name());
    const std::string where = Describe("input", name);
    ASSIGN_OR_RETURN(TensorType type, WithContext(where, Type()));
    ASSIGN_OR_RETURN(const OutputOptions options,
                     WithContext(where, PortOptions(/*output=*/false)));
    return Define(name,
                  scope_->builder.AddInput(role, name, std::move(type),
                                           {options.strides, options.uid}));
  }

  absl::Status Output() {
    ASSIGN_OR_RETURN(const std::string name, Name());
    const std::string where = Describe("output", name);
    if (Sees(","))
      return Invalid(
          "%s: an output is one value; name several results on a line of their "
          "own",
          where);
    ASSIGN_OR_RETURN(
        const Operand source,
        WithContext(where, Accept("=") ? Expression(name, 0) : Lookup(name)));
    if (source.number) return Invalid("%s: use constant for a number", where);
    ASSIGN_OR_RETURN(const OutputOptions options,
                     WithContext(where, PortOptions(/*output=*/true)));
    scope_->builder.Output(name, source.value, options);
    scope_->values.emplace(name, source.value);
    return absl::OkStatus();
  }

  absl::Status Dispatch() {
    if (Sees("=", 1) || Sees(",", 1)) return Assignment();
    if (Accept("input")) return Input(Role::kInput);
    if (Accept("weight")) return Input(Role::kWeight);
    if (Accept("scalar")) return Input(Role::kScalar);
    if (Accept("output")) return Output();
    return Assignment();
  }

  absl::Status Statement() {
    RETURN_IF_ERROR(Dispatch());
    RETURN_IF_ERROR(scope_->builder.status());
    if (Peek().kind != Token::kEndOfLine) {
      return Expected("the end of the line");
    }
    ++position_;
    return absl::OkStatus();
  }

  std::vector<Token> tokens_;
  size_t position_ = 0;
  int64_t items_ = 0;
  Scope file_;
  Scope* scope_ = &file_;
  bool error_has_node_ = false;
};

}  // namespace

absl::StatusOr<Graph> ParseGraph(std::string_view text) {
  ASSIGN_OR_RETURN(std::vector<Token> tokens, Tokenize(text));
  return Parser(std::move(tokens)).Run();
}

}  // namespace sednn

#include <algorithm>
#include <climits>
#include <map>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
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
  SizedAttributes sized;
  ByName<Operand> by_keyword;
};

// What follows a port's name and type.
struct PortSettings {
  std::optional<Sizes> strides;
  std::optional<int64_t> uid;
  std::string aliases;
};

// The file, or a function in braces.
struct Scope {
  GraphBuilder builder;
  std::map<std::string, Value> values;
  std::map<std::string, Size> sizes;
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

  bool SeesSizeName() const {
    return Peek().kind == Token::kWord && scope_->sizes.contains(Peek().text);
  }

  // Its arguments. The name and the parenthesis were taken.
  absl::StatusOr<Size> SizeCall(const std::string& function, int depth) {
    if (function == "dim") {
      ASSIGN_OR_RETURN(const std::string name, Name("a value"));
      ASSIGN_OR_RETURN(const Value x, Lookup(name));
      RETURN_IF_ERROR(Expect(","));
      ASSIGN_OR_RETURN(const int64_t axis, Integer());
      Size size = scope_->builder.DimOf(
          x, static_cast<int>(std::clamp<int64_t>(axis, INT_MIN, INT_MAX)));
      RETURN_IF_ERROR(scope_->builder.status());
      return size;
    }
    ASSIGN_OR_RETURN(const Size a, SizeExpression(depth + 1));
    RETURN_IF_ERROR(Expect(","));
    ASSIGN_OR_RETURN(const Size b, SizeExpression(depth + 1));
    return Size::Call(function, a, b);
  }

  absl::StatusOr<Size> SizeExpression(int depth = 0) {
    if (depth > kMaxNesting)
      return Invalid("calls nest past the limit of %d", kMaxNesting);
    if (Peek().kind == Token::kWord && Sees("(", 1)) {
      const std::string function = absl::AsciiStrToLower(Peek().text);
      position_ += 2;
      ASSIGN_OR_RETURN(Size size, SizeCall(function, depth));
      RETURN_IF_ERROR(Expect(")"));
      return size;
    }
    if (SeesSizeName()) return scope_->sizes.at(tokens_[position_++].text);
    if (Peek().kind == Token::kWord)
      return Expected("a 64-bit integer, or a size that is declared above");
    return Integer();
  }

  absl::StatusOr<Sizes> List() {
    RETURN_IF_ERROR(Expect("["));
    Sizes list;
    while (!Accept("]")) {
      ASSIGN_OR_RETURN(list.emplace_back(), SizeExpression());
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
    if (result.size) return Invalid("a function cannot give a size");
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
    if (Sees("(", 1) ? Sees("dim")
                     : SeesSizeName() && !scope_->values.contains(Peek().text))
      return SizeExpression(depth);
    if (Sees("(", 1)) {
      ASSIGN_OR_RETURN(const std::vector<Value> results, Call(node, depth + 1));
      return results[0];
    }
    ASSIGN_OR_RETURN(const std::string name, Name("an operand"));
    return Lookup(name);
  }

  absl::Status AttributeArgument(const Op& op, const std::string& name,
                                 int depth, Arguments& arguments) {
    const auto takes_word = [&](const Attribute& attribute) {
      return absl::EqualsIgnoreCase(attribute.name, name) &&
             std::holds_alternative<std::string>(attribute.value);
    };
    if (Sees("[")) {
      ASSIGN_OR_RETURN(Sizes list, List());
      if (const std::optional<Dims> numbers = AsNumbers(list)) {
        arguments.attributes.push_back({name, *numbers});
      } else {
        arguments.sized.push_back({name, std::move(list)});
      }
    } else if ((Peek().kind == Token::kWord && Sees("(", 1)) ||
               (SeesSizeName() &&
                std::ranges::none_of(op.attributes(), takes_word))) {
      ASSIGN_OR_RETURN(const Size size, SizeExpression(depth));
      arguments.sized.push_back({name, {size}});
    } else {
      ASSIGN_OR_RETURN(AttributeValue value, Literal(depth));
      arguments.attributes.push_back({name, std::move(value)});
    }
    return absl::OkStatus();
  }

  absl::Status KeywordArgument(const Op& op, std::string_view node, int depth,
                               Arguments& arguments) {
    ASSIGN_OR_RETURN(const std::string keyword, Name());
    RETURN_IF_ERROR(Expect("="));
    for (const OperandSpec& spec : op.info().operands) {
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
    return WithContext("attribute " + keyword,
                       AttributeArgument(op, keyword, depth, arguments));
  }

  absl::StatusOr<Arguments> ArgumentList(const Op& op, std::string_view node,
                                         int depth) {
    Arguments arguments;
    RETURN_IF_ERROR(Expect("("));
    while (!Accept(")")) {
      if (Sees("=", 1)) {
        RETURN_IF_ERROR(KeywordArgument(op, node, depth, arguments));
      } else {
        ASSIGN_OR_RETURN(const Operand operand, Expression(node, depth));
        arguments.operands.push_back(operand);
      }
      if (!Accept(",") && !Sees(")")) return Expected("\",\" or \")\"");
    }
    RETURN_IF_ERROR(PlaceKeywordOperands(op.info(), arguments.by_keyword,
                                         arguments.operands));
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
    absl::StatusOr<Arguments> arguments = ArgumentList(op, node, depth);
    if (!arguments.ok()) {
      // Only the innermost call puts its name before an error.
      return std::exchange(error_has_node_, true)
                 ? arguments.status()
                 : WithContext(where, arguments.status());
    }
    const absl::StatusOr<Op> configured = scope_->builder.Configure(
        op, std::move(arguments->attributes), arguments->sized);
    scope_->builder.Fail(WithContext(where, configured.status()));
    std::vector<Value> results = Apply(scope_->builder, configured.value_or(op),
                                       std::move(arguments->operands), node,
                                       std::move(arguments->sized));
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
          "size, require, output or NAME = op(...)",
          names[0],
          DidYouMean(names[0], {"input", "weight", "scalar", "size", "require",
                                "output"}));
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

  absl::StatusOr<PortSettings> PortOptions(bool output) {
    RETURN_IF_ERROR(CountItem());
    PortSettings options;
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

  absl::StatusOr<DType> Type(Sizes& dims) {
    RETURN_IF_ERROR(Expect(":"));
    ASSIGN_OR_RETURN(const std::string name, Name("a type such as f32[2,3]"));
    ASSIGN_OR_RETURN(const DType dtype, ParseDType(name));
    if (Sees("[")) {
      ASSIGN_OR_RETURN(dims, List());
    }
    return dtype;
  }

  absl::Status Input(Role role) {
    ASSIGN_OR_RETURN(const std::string name, Name());
    const std::string where = Describe("input", name);
    Sizes dims;
    ASSIGN_OR_RETURN(const DType dtype, WithContext(where, Type(dims)));
    ASSIGN_OR_RETURN(const PortSettings options,
                     WithContext(where, PortOptions(/*output=*/false)));
    return Define(name, scope_->builder.AddSizedInput(
                            role, name, dtype,
                            {std::move(dims), options.strides}, options.uid));
  }

  // What follows the name of a size.
  absl::StatusOr<Size> SizeDefinition(const std::string& name) {
    if (Accept("=")) {
      ASSIGN_OR_RETURN(Size size, SizeExpression());
      scope_->builder.NameSize(name, size);
      return size;
    }
    if (!Accept("in")) return Expected("a range such as in [1,512], or \"=\"");
    ASSIGN_OR_RETURN(const Sizes list, List());
    const std::optional<Dims> range = AsNumbers(list);
    if (!range || range->size() != 2)
      return Invalid("a range is two integers: the least and the most");
    NamedSize size = {name, range->front(), range->back()};
    if (Accept("example")) {
      ASSIGN_OR_RETURN(size.example, Integer());
    }
    return scope_->builder.AddSize(std::move(size));
  }

  absl::Status DeclareSize() {
    RETURN_IF_ERROR(CountItem());
    ASSIGN_OR_RETURN(const std::string name, Name());
    ASSIGN_OR_RETURN(const Size size,
                     WithContext(Describe("size", name), SizeDefinition(name)));
    scope_->sizes.emplace(name, size);
    return absl::OkStatus();
  }

  absl::Status Require() {
    RETURN_IF_ERROR(CountItem());
    ASSIGN_OR_RETURN(const Size condition,
                     WithContext("require", SizeExpression()));
    scope_->builder.Require(condition);
    return absl::OkStatus();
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
    ASSIGN_OR_RETURN(const PortSettings options,
                     WithContext(where, PortOptions(/*output=*/true)));
    scope_->builder.SizedOutput(
        name, source.value, options.strides,
        {.uid = options.uid, .aliases = options.aliases});
    scope_->values.emplace(name, source.value);
    return absl::OkStatus();
  }

  absl::Status Dispatch() {
    if (Sees("=", 1) || Sees(",", 1)) return Assignment();
    if (Accept("input")) return Input(Role::kInput);
    if (Accept("weight")) return Input(Role::kWeight);
    if (Accept("scalar")) return Input(Role::kScalar);
    if (Accept("size")) return DeclareSize();
    if (Accept("require")) return Require();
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

// The pass on modules that JAX cannot write. tests/python/jax_ffi has the rest.
#include "hlo/pass.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "google/protobuf/text_format.h"
#include "hlo/module.pb.h"
#include "tests/harness/harness.h"
#include "tests/harness/planted_dnn.h"

namespace sednn::hlo {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// tanh(-(x x)), with `more` in the negation and `after` behind the entry.
ModuleProto SmallModule(std::string_view more = "",
                        std::string_view after = "") {
  const std::string text = absl::StrReplaceAll(
      R"(
      entry_computation_id: 1
      computations {
        name: "main" id: 1 root_id: 14
        instructions { name: "x" opcode: "parameter" id: 10 $SHAPE }
        instructions { name: "early" opcode: "rng" id: 11 $SHAPE }
        instructions {
          name: "product" opcode: "dot" id: 12 $SHAPE operand_ids: [10, 10]
          dot_dimension_numbers {
            lhs_contracting_dimensions: 1 rhs_contracting_dimensions: 0
          }
        }
        instructions {
          name: "minus" opcode: "negate" id: 13 $SHAPE operand_ids: 12 $MORE
        }
        instructions { name: "y" opcode: "tanh" id: 14 $SHAPE operand_ids: 13 }
      } $AFTER)",
      {{"$SHAPE", "shape { element_type: F32 dimensions: [4, 4] }"},
       {"$MORE", more},
       {"$AFTER", after}});
  ModuleProto module;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &module));
  return module;
}

class HloPassTest : public testing::Test {
 protected:
  absl::StatusOr<PassResult> Transform(std::string_view module) {
    return RunPass(dnn_, module, options_);
  }
  absl::StatusOr<PassResult> Transform(const ModuleProto& module) {
    return Transform(module.SerializeAsString());
  }

  static ComputationProto EntryOf(const PassResult& result) {
    ModuleProto module;
    EXPECT_TRUE(module.ParseFromString(result.module.value_or("")));
    return module.computations().empty() ? ComputationProto()
                                         : module.computations(0);
  }

  static std::vector<std::string> OpcodesOf(const PassResult& result) {
    const ComputationProto entry = EntryOf(result);
    std::vector<std::string> opcodes;
    for (const InstructionProto& x : entry.instructions())
      opcodes.push_back(x.opcode());
    return opcodes;
  }

  PlantedDnn dnn_{{}};
  PassOptions options_ = {ByRule(), /*take_all=*/true};
};

TEST_F(HloPassTest, ACallCarriesAnExecutableThatLoads) {
  ASSERT_OK_AND_ASSIGN(const PassResult result, Transform(SmallModule()));
  ASSERT_THAT(OpcodesOf(result), ElementsAre("parameter", "rng", "custom-call",
                                             "get-tuple-element"));
  const ComputationProto entry = EntryOf(result);
  const InstructionProto& call = entry.instructions(2);
  EXPECT_EQ(call.custom_call_target(), kCallTarget);
  EXPECT_EQ(entry.instructions(3).id(), entry.root_id());

  std::string_view text = call.backend_config();
  ASSERT_TRUE(absl::ConsumePrefix(&text, "{executable = \"") &&
              absl::ConsumeSuffix(&text, "\"}"));
  std::string bytes;
  ASSERT_TRUE(absl::Base64Unescape(text, &bytes));
  ASSERT_OK_AND_ASSIGN(const Executable loaded, dnn_.Load(bytes));
  EXPECT_EQ(loaded.graph().Fingerprint(),
            result.regions[0].graph.Fingerprint());
  EXPECT_GE(call.shape().tuple_shapes(1).dimensions(0),
            loaded.workspace_size());
}

TEST_F(HloPassTest, AnInstructionWithAControlDependencyStays) {
  ASSERT_OK_AND_ASSIGN(const PassResult result,
                       Transform(SmallModule("control_predecessor_ids: 11")));
  ASSERT_THAT(
      OpcodesOf(result),
      ElementsAre("parameter", "rng", "custom-call", "get-tuple-element",
                  "negate", "custom-call", "get-tuple-element"));
  const ComputationProto entry = EntryOf(result);
  EXPECT_THAT(entry.instructions(4).control_predecessor_ids(), ElementsAre(11));
  EXPECT_THAT(result.Explain(), HasSubstr("it has a control dependency"));
}

TEST_F(HloPassTest, AnInstructionForTheHostStays) {
  ASSERT_OK_AND_ASSIGN(
      const PassResult result,
      Transform(SmallModule(
          "frontend_attributes { entries { key: '_xla_compute_type' } }")));
  EXPECT_THAT(OpcodesOf(result), testing::Contains("negate"));
}

TEST_F(HloPassTest, FieldsThatItDoesNotKnowComeBack) {
  ModuleProto module = SmallModule();
  module.mutable_unknown_fields()->AddLengthDelimited(900, "of the module");
  ComputationProto& entry = *module.mutable_computations(0);
  entry.mutable_unknown_fields()->AddLengthDelimited(900, "of the entry");
  entry.mutable_instructions(0)->mutable_unknown_fields()->AddLengthDelimited(
      900, "of the parameter");
  ASSERT_OK_AND_ASSIGN(const PassResult result, Transform(module));
  for (const char* text : {"of the module", "of the entry", "of the parameter"})
    EXPECT_THAT(result.module.value_or(""), HasSubstr(text));
}

TEST_F(HloPassTest, AnInvalidInstructionIsLeftWithItsFault) {
  ModuleProto module = SmallModule();
  module.mutable_computations(0)
      ->mutable_instructions(2)
      ->mutable_dot_dimension_numbers()
      ->set_lhs_contracting_dimensions(0, 7);
  ASSERT_OK_AND_ASSIGN(const PassResult result, Transform(module));
  EXPECT_THAT(result.Explain(),
              HasSubstr("Left 1 dot: its axes do not suit its operands"));
}

TEST_F(HloPassTest, ASmallProgramIsNotChanged) {
  options_.take_all = false;
  ASSERT_OK_AND_ASSIGN(const PassResult result, Transform(SmallModule()));
  EXPECT_FALSE(result.module.has_value());
  EXPECT_THAT(result.Explain(), HasSubstr("too small"));
}

TEST_F(HloPassTest, RefusesAModuleThatIsMalformedOrScheduled) {
  EXPECT_ERROR(Transform("\xff"), kInvalidArgument, "not a serialized");
  EXPECT_ERROR(Transform(""), kInvalidArgument, "has no entry");
  EXPECT_ERROR(Transform(SmallModule("operand_ids: 14")), kInvalidArgument,
               "\"minus\" refers to id 14");
  EXPECT_ERROR(Transform(SmallModule("called_computation_ids: 1")),
               kInvalidArgument, "\"minus\" refers to id 1");
  EXPECT_ERROR(Transform(SmallModule("", "schedule {}")), kFailedPrecondition,
               "has a schedule");
}

TEST_F(HloPassTest, CanBeCancelled) {
  options_.compile.cancelled = [] { return true; };
  EXPECT_TRUE(absl::IsCancelled(Transform(SmallModule()).status()));
}

}  // namespace
}  // namespace sednn::hlo

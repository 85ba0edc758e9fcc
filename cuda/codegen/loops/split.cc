// For rows that are few and long, or that run across memory. Each pass is two
// kernels: in the first, blocks reduce parts of the rows, and in the second,
// the parts. Reductions share a pass unless one needs the other. A last loop
// writes the outputs that have a value per element and need a reduction.
#include <algorithm>
#include <bit>

#include "cuda/codegen/loops/loop.h"
#include "cuda/codegen/loops/rows.h"
#include "cuda/codegen/loops/variance.h"
#include "cuda/codegen/scheme.h"
#include "dnn/graph/strides.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int64_t kLeastTurns = 4;
constexpr int64_t kMaxRows = 1 << 20;

constexpr Knob kBlocksKnob = {.key = 2, .least = 1, .most = 4096};
// These two are 2 for yes. With the first, threads lie across the rows' short
// runs too, and the second kernel combines each run. See variance.h for the
// other.
constexpr Knob kAcrossRunsKnob = SwitchKnob(5);
constexpr Knob kOnePassKnob = SwitchKnob(6);

// A block has `width` threads across the rows, and the rest along them.
struct Grid {
  Grid(int64_t across, int most_width)
      : across(across),
        width(static_cast<int>(
            std::min<uint64_t>(std::bit_ceil<uint64_t>(across), most_width))) {}

  int64_t tiles() const { return CeilDiv(across, width); }
  int height() const { return kThreads / width; }

  int64_t across;
  int width;
  int64_t parts = 1;
};

class SplitWriter : Rows {
 public:
  SplitWriter(const Piece& piece, int lanes, int blocks, bool across_runs)
      : Rows(piece),
        piece_(piece),
        lanes_(lanes),
        rows_(Product(row_dims)),
        across_dims_(row_dims),
        along_dims_(column_dims) {
    const Dims run = ShortRun();
    for (size_t axis = 0; across_runs && axis < run.size(); ++axis) {
      if (run[axis] > 1) std::swap(across_dims_[axis], along_dims_[axis]);
    }
    run_ = Product(across_dims_) / rows_;
    lanes_lie_across_ = run_ > 1 || !AreContiguous();
    along_ = CeilDiv(Product(along_dims_), lanes_lie_across_ ? 1 : lanes);
    if (lanes_lie_across_) {
      grid_ = Grid(CeilDiv(rows_ * run_, lanes), 32);
    } else {
      grid_ = Grid(rows_, 1);
    }
    grid_.parts =
        std::clamp<int64_t>(blocks / grid_.tiles(), 1,
                            CeilDiv(along_, grid_.height() * kLeastTurns));
  }

  absl::StatusOr<KernelSources> Emit() const {
    RETURN_IF_ERROR(CheckAgreement(piece_.graph));
    if (Product(lanes_lie_across_ ? across_dims_ : along_dims_) % lanes_ != 0)
      return Decline("rows do not divide into %d lanes", lanes_);
    if (rows_ * run_ > kMaxRows) return Decline("has too many rows to split");
    KernelSources kernels;
    for (int pass = 1; pass <= std::ranges::max(passes); ++pass) {
      absl::StatusOr<KernelSource> first = ReduceElements(pass, false);
      if (!first.ok() && lanes_lie_across_) first = ReduceElements(pass, true);
      ASSIGN_OR_RETURN(kernels.emplace_back(), std::move(first));
      ASSIGN_OR_RETURN(kernels.emplace_back(), ReduceParts(pass));
    }
    std::vector<const Port*> outputs;
    for (const Port& output : piece_.graph.outputs()) {
      if (IsPerElement(output) && passes[output.value] > 0)
        outputs.push_back(&output);
    }
    if (outputs.empty()) return kernels;
    Emitter e(piece_, lanes_);
    ASSIGN_OR_RETURN(kernels.emplace_back(),
                     EmitAnyLanes(Prepare(e), outputs, dims,
                                  ReshapeStrides(outputs[0]->type.dims,
                                                 outputs[0]->strides, dims)
                                      .value_or(DenseStrides(dims, order)),
                                  workspace_size()));
    return kernels;
  }

 private:
  // A reduction has its result in the workspace, and then its parts.
  int64_t workspace_size() const { return 8 * Word(reductions.size()); }
  int64_t Word(size_t reduction) const {
    return static_cast<int64_t>(reduction) * (1 + grid_.parts * run_) * rows_;
  }
  Emitter::Stash Parts(size_t reduction) const {
    return {Word(reduction) + rows_, {rows_ * run_, 1}};
  }

  Emitter& Prepare(Emitter& e) const {
    for (size_t i = 0; i < reductions.size(); ++i) {
      const ValueId result = reductions[i]->results[0];
      // They differ only in axes of size 1, so there are such strides.
      // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
      Dims strides = *ReshapeStrides(row_dims, DenseStrides(row_dims, order),
                                     piece_.graph.type(result).dims);
      e.Provide(result, {Word(i), std::move(strides)});
    }
    return e;
  }

  struct Place {
    Affine across;
    Affine part;
    std::string exists;  // A condition.
    std::string leads;   // Likewise: it exists, and is the first along.
    std::map<size_t, Lanes> totals;  // By reduction.
  };
  using Term = absl::FunctionRef<std::string(size_t reduction, const Place&,
                                             const Affine& along)>;

  // Reduces `count` terms over the threads of a block.
  Place ReduceInBlock(
      Emitter& e, int pass, const Grid& grid, int64_t count, bool varies,
      Term term,
      absl::FunctionRef<void(const Place&, const Affine&)> also) const {
    const std::string tiles = e.Size(grid.tiles());
    e.Line("const Int across = Int(blockIdx.x) % ", tiles, " * ", grid.width,
           " + threadIdx.x % ", grid.width, ";");
    Place place = {
        e.Existing("across", grid.across),
        e.Declare(absl::StrCat("Int(blockIdx.x) / ", tiles), grid.parts),
        absl::StrCat("across < ", e.Size(grid.across))};
    place.leads = absl::StrCat("if (threadIdx.x < ", grid.width, " && ",
                               place.exists, ")");
    const Affine first =
        place.part * grid.height() +
        e.Declare(absl::StrCat("threadIdx.x / ", grid.width), grid.height());
    for (size_t i = 0; i < reductions.size(); ++i) {
      if (passes[reductions[i]->results[0]] == pass)
        place.totals[i] =
            e.Accumulator(TypeOf(i), varies, ReducerOf(i).identity);
    }
    const auto visit = [&](const Affine& along) {
      for (const auto& [i, total] : place.totals) {
        const std::string next = term(i, place, along);
        e.Line("EACH_LANE ", total.at_lane(), " = ",
               e.Function(ReducerOf(i).combine), "(", total.at_lane(), ", ",
               next, ");");
      }
      also(place, along);
    };
    const int64_t step = grid.parts * grid.height();
    e.Open(absl::StrCat("if (", place.exists, ")"));
    if (count >= step) {
      visit(e.OpenLoop(count / step) * step + first);
      e.Close();
    }
    if (count % step != 0) {
      e.Open(absl::StrCat("if (", e.Within(first, 0, count % step), ")"));
      // With its true range, so that a reshape can tell that it stays in the
      // row.
      visit(e.Declare(e.Text(first), count % step) + count / step * step);
      e.Close();
    }
    e.Close();
    for (const auto& [i, total] : place.totals) {
      e.Assign(total, absl::StrFormat("ReduceOverThreads<%d, %d>(%s, %s)",
                                      kThreads, grid.width, total.at_lane(),
                                      e.Combiner(ReducerOf(i))));
    }
    return place;
  }

  absl::StatusOr<KernelSource> ReduceElements(int pass,
                                              bool lane_by_lane) const {
    Emitter e(piece_, lanes_);
    e.Line("ReleaseNextKernel();");
    const bool varies = lanes_lie_across_ && lanes_ > 1;

    const auto in_lanes = [&](const Affine& at, bool has_lanes) {
      return has_lanes ? at * lanes_ + e.lane() : at;
    };
    // Computes the value at a place, and stores it if it has a port.
    const auto compute = [&](ValueId id, const Port* port, const Place& place,
                             const Affine& along) {
      const Affine across = in_lanes(place.across, varies);
      const Index column =
          e.Split(in_lanes(along, !varies), along_dims_, order);
      const auto index = [&](int l) {
        const Index row = lane_by_lane
                              ? e.SplitInLane(across, l, across_dims_, order)
                              : e.Split(across, across_dims_, order);
        return e.Reshaped(Sum(row, column), dims, piece_.graph.type(id).dims);
      };
      const Lanes value = lane_by_lane ? e.EvaluateEachLane(id, index)
                                       : e.Evaluate(id, index(0));
      if (port && lane_by_lane) e.StoreEachLane(*port, index, value);
      if (port && !lane_by_lane) e.Store(*port, index(0), value);
      return value;
    };
    const Place place = ReduceInBlock(
        Prepare(e), pass, grid_, along_, varies,
        [&](size_t i, const Place& at, const Affine& along) {
          const Lanes x =
              compute(reductions[i]->operands[0], nullptr, at, along);
          return absl::StrCat(e.Function(ReducerOf(i).map), "(", x.at_lane(),
                              ")");
        },
        [&](const Place& at, const Affine& along) {
          for (const Port& output : piece_.graph.outputs()) {
            if (pass == 1 && IsPerElement(output) && passes[output.value] == 0)
              compute(output.value, &output, at, along);
          }
        });
    e.Open(place.leads);
    for (const auto& [i, total] : place.totals) {
      e.Line(varies ? "EACH_LANE " : "",
             e.InWorkspace(TypeOf(i), Parts(i),
                           {place.part, in_lanes(place.across, varies)}),
             " = ", total.at_lane(), ";");
    }
    e.Close();
    return e.Finish({grid_.tiles() * grid_.parts, kThreads}, workspace_size());
  }

  absl::StatusOr<KernelSource> ReduceParts(int pass) const {
    Emitter e(piece_, 1);
    e.Line("AwaitPreviousKernel();");
    const Grid grid(rows_, run_ > 1 ? 2 : 8);
    const Place place = ReduceInBlock(
        Prepare(e), pass, grid, grid_.parts * run_, false,
        [&](size_t i, const Place& at, const Affine& term) {
          const auto [part, in_run] = e.DivMod(term, run_);
          return e.InWorkspace(TypeOf(i), Parts(i),
                               {part, at.across * run_ + in_run});
        },
        [](const Place&, const Affine&) {});
    e.Open(place.leads);
    for (const auto& [i, total] : place.totals) {
      const std::string result =
          e.InWorkspace(TypeOf(i), {Word(i), {1}}, {place.across});
      e.Line(
          result, " = ",
          e.Reduced(ReducerOf(i), TypeOf(i), total.name, Product(column_dims)),
          ";");
    }
    // A thread reads back only its own row.
    const Index row = e.Split(place.across, row_dims, order);
    for (const Port& output : piece_.graph.outputs()) {
      if (pass == std::ranges::max(passes) && !IsPerElement(output))
        e.Store(output, e.Reshaped(row, row_dims, output.type.dims));
    }
    e.Close();
    return e.Finish({.blocks = grid.tiles(),
                     .threads_per_block = kThreads,
                     .overlaps = true},
                    workspace_size());
  }

  const Reducer& ReducerOf(size_t i) const {
    return reductions[i]->op.As<ReduceOp>()->mode->For(TypeOf(i));
  }
  DType TypeOf(size_t i) const {
    return piece_.graph.type(reductions[i]->results[0]).dtype;
  }

  const Piece& piece_;
  int lanes_;
  int64_t rows_;
  // The first kernel's threads lie across these, and walk along the others.
  Dims across_dims_;
  Dims along_dims_;
  int64_t run_;  // How many places across a row has.
  bool lanes_lie_across_;
  int64_t along_;  // Steps of a thread that would walk alone.
  Grid grid_ = {1, 1};
};

// The knob `blocks` is about how many the first kernel of a pass has.
class SplitRowScheme final : public Scheme {
 public:
  SplitRowScheme()
      : Scheme(SchemeId::kSplitRows,
               {kLanesKnob, kBlocksKnob, kAcrossRunsKnob, kOnePassKnob}) {}

  absl::StatusOr<std::vector<Plan>> Plans(const Piece& piece) const override {
    std::vector<Plan> plans;
    if (!IsLoop(piece) || RowLength(piece) == 0 || Rows(piece).Slowdown() == 1)
      return plans;
    const bool has_runs = Product(Rows(piece).ShortRun()) > 1;
    const bool one_pass = WithOnePassVariances(piece).ok();
    for (const int blocks : {512, 2048}) {
      const auto make = [&](int lanes) {
        Plan plan = PlanWith({lanes, blocks});
        if (has_runs) plan.knobs[kAcrossRunsKnob.key] = 2;
        if (one_pass) plan.knobs[kOnePassKnob.key] = 2;
        return plan;
      };
      AddWidest(piece, WidestLanes(piece), make, plans).IgnoreError();
    }
    // Two kernels make a pass over memory.
    for (Plan& plan : plans)
      plan.slowdown = 0.5 * static_cast<double>(Emit(piece, plan)->size());
    return plans;
  }

  absl::StatusOr<KernelSources> Emit(const Piece& piece,
                                     const Plan& plan) const override {
    if (RowLength(piece) < 2) return Decline("there is no reduction");
    ASSIGN_OR_RETURN(const Piece own, kOnePassKnob.In(plan) > 1
                                          ? WithOnePassVariances(piece)
                                          : piece);
    return SplitWriter(own, kLanesKnob.In(plan), kBlocksKnob.In(plan),
                       kAcrossRunsKnob.In(plan) > 1)
        .Emit();
  }
};

}  // namespace

std::unique_ptr<Scheme> MakeSplitRowScheme() {
  return std::make_unique<SplitRowScheme>();
}

}  // namespace sednn::gpu

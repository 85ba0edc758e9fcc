// For rows that are few and long, or that run across memory. Each pass is two
// kernels: in the first, blocks reduce parts of the rows, and in the second,
// the parts. Reductions share a pass unless one needs the other. A last loop
// writes the outputs that have a value per element and need a reduction.
#include <algorithm>
#include <bit>

#include "cuda/codegen/loops/loop.h"
#include "cuda/codegen/loops/rows.h"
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
  SplitWriter(const Piece& piece, int lanes, int blocks)
      : Rows(piece),
        piece_(piece),
        lanes_(lanes),
        rows_(Product(row_dims)),
        along_(Product(column_dims) / (AreContiguous() ? lanes : 1)),
        grid_(AreContiguous() ? rows_ : rows_ / lanes,
              AreContiguous() ? 1 : 32) {
    grid_.parts =
        std::clamp<int64_t>(blocks / grid_.tiles(), 1,
                            CeilDiv(along_, grid_.height() * kLeastTurns));
  }

  absl::StatusOr<KernelSources> Emit() const {
    RETURN_IF_ERROR(CheckAgreement(piece_.graph));
    KernelSources kernels;
    for (int pass = 1; pass <= std::ranges::max(passes); ++pass) {
      ASSIGN_OR_RETURN(kernels.emplace_back(), ReduceElements(pass));
      ASSIGN_OR_RETURN(kernels.emplace_back(), ReduceParts(pass));
    }
    Emitter e(piece_, lanes_);
    Index index;
    for (const Port& output : piece_.graph.outputs()) {
      if (!IsPerElement(output) || passes[output.value] == 0) continue;
      if (index.empty()) {
        index = ThreadPerElement(
            Prepare(e), dims,
            ReshapeStrides(output.type.dims, output.strides, dims)
                .value_or(DenseStrides(dims, order)));
      }
      e.Store(output, e.Reshaped(index, dims, output.type.dims));
    }
    if (index.empty()) return kernels;
    ASSIGN_OR_RETURN(
        kernels.emplace_back(),
        e.Finish(ThreadsFor(Product(dims) / lanes_), workspace_size()));
    return kernels;
  }

 private:
  // A reduction has its result in the workspace, and then its parts.
  int64_t workspace_size() const { return 8 * Word(reductions.size()); }
  int64_t Word(size_t reduction) const {
    return static_cast<int64_t>(reduction) * (1 + grid_.parts) * rows_;
  }
  Emitter::Stash Parts(size_t reduction) const {
    return {Word(reduction) + rows_, {rows_, 1}};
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
      visit(first + count / step * step);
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

  absl::StatusOr<KernelSource> ReduceElements(int pass) const {
    Emitter e(piece_, lanes_);
    e.Include("isa/launch.cuh");
    e.Line("ReleaseNextKernel();");
    const bool varies = !AreContiguous() && lanes_ > 1;

    const auto in_lanes = [&](const Affine& at, bool has_lanes) {
      return has_lanes ? at * lanes_ + e.lane() : at;
    };
    const auto index_of = [&](const Place& place, const Affine& along) {
      Index index = e.Split(in_lanes(place.across, varies), row_dims, order);
      const Index column =
          e.Split(in_lanes(along, !varies), column_dims, order);
      for (size_t i = 0; i < index.size(); ++i) index[i] = index[i] + column[i];
      return index;
    };
    const Place place = ReduceInBlock(
        Prepare(e), pass, grid_, along_, varies,
        [&](size_t i, const Place& at, const Affine& along) {
          const Lanes x =
              e.Evaluate(reductions[i]->operands[0], index_of(at, along));
          return absl::StrCat(e.Function(ReducerOf(i).map), "(", x.at_lane(),
                              ")");
        },
        [&](const Place& at, const Affine& along) {
          for (const Port& output : piece_.graph.outputs()) {
            if (pass == 1 && IsPerElement(output) && passes[output.value] == 0)
              e.Store(output,
                      e.Reshaped(index_of(at, along), dims, output.type.dims));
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
    e.Include("isa/launch.cuh");
    e.Line("AwaitPreviousKernel();");
    const Grid grid(rows_, 8);
    const Place place = ReduceInBlock(
        Prepare(e), pass, grid, grid_.parts, false,
        [&](size_t i, const Place& at, const Affine& part) {
          return e.InWorkspace(TypeOf(i), Parts(i), {part, at.across});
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
  int64_t along_;  // Steps of a thread that would take a row alone.
  Grid grid_;
};

// The knob `blocks` is about how many the first kernel of a pass has.
class SplitRowScheme final : public Scheme {
 public:
  SplitRowScheme() : Scheme(SchemeId::kSplitRows, {kLanesKnob, kBlocksKnob}) {}

  absl::StatusOr<std::vector<Plan>> Plans(const Piece& piece) const override {
    std::vector<Plan> plans;
    if (!IsLoop(piece) || RowLength(piece) == 0 || Rows(piece).Slowdown() == 1)
      return plans;
    for (const int blocks : {512, 2048}) {
      AddWidest(
          piece, WidestLanes(piece),
          [&](int lanes) { return PlanWith({lanes, blocks}); }, plans)
          .IgnoreError();
    }
    // Two kernels make a pass over memory.
    for (Plan& plan : plans)
      plan.slowdown = 0.5 * static_cast<double>(Emit(piece, plan)->size());
    return plans;
  }

  absl::StatusOr<KernelSources> Emit(const Piece& piece,
                                     const Plan& plan) const override {
    if (RowLength(piece) < 2) return Decline("there is no reduction");
    const Rows rows(piece);
    const int lanes = kLanesKnob.In(plan);
    if (Product(rows.AreContiguous() ? rows.column_dims : rows.row_dims) %
            lanes !=
        0)
      return Decline("rows do not divide into %d lanes", lanes);
    if (Product(rows.row_dims) > kMaxRows)
      return Decline("has too many rows to split");
    return SplitWriter(piece, lanes, kBlocksKnob.In(plan)).Emit();
  }
};

}  // namespace

std::unique_ptr<Scheme> MakeSplitRowScheme() {
  return std::make_unique<SplitRowScheme>();
}

}  // namespace sednn::gpu

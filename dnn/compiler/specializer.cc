#include "dnn/compiler/specializer.h"

#include <algorithm>
#include <mutex>

#include "dnn/compiler/compiler.h"
#include "dnn/compiler/program/program.h"
#include "support/status.h"

namespace sednn {
namespace {

constexpr size_t kKeptSizes = 128;
constexpr size_t kKeptFoldings = 4;
constexpr size_t kKeptPrecedents = 32;
// Plans that were chosen for sizes further apart than this factor may be slow.
constexpr double kFarthestPrecedent = 8;

using Programs = std::vector<std::shared_ptr<const Program>>;

// The largest factor between a named size's values in the two.
double Distance(const SizeValues& named, const Program& program) {
  const auto magnitude = [](int64_t size) {
    return std::max(std::abs(static_cast<double>(size)), 1.0);
  };
  double distance = 1;
  for (const auto& [name, value] : named) {
    const double ratio =
        magnitude(value) / magnitude(program.graph.sizing().values.at(name));
    distance = std::max({distance, ratio, 1 / ratio});
  }
  return distance;
}

// Equal for programs whose `Bind` leaves the same bytes from the same weights.
std::string FoldingKey(const Program& program) {
  std::string key = absl::StrCat(program.folded_size);
  for (const Instruction& instruction : program.instructions) {
    if (!instruction.at_bind) continue;
    absl::StrAppend(&key, "\n", instruction.built->piece.Key());
    for (const Location& at : instruction.operands)
      absl::StrAppend(&key, " ", at.space, ",", at.port, ",", at.offset);
  }
  return key;
}

}  // namespace

// The programs that were compiled by a search, and whose choices others follow.
class Specializer::Precedents {
 public:
  Precedents(const Target& target, std::shared_ptr<const Program> example,
             const CompileOptions& given)
      : target_(target),
        options_(example->options),
        graph_(example->graph),
        unfolded_(WeightsOfSizedWork(graph_)),
        programs_{std::move(example)} {
    options_.tuning = Tuning::kOff;
    options_.plan.reset();
    options_.cache_directory = given.cache_directory;
    options_.cache_size_limit = given.cache_size_limit;
    options_.require_cached = given.require_cached;
  }

  absl::StatusOr<Executable> Compile(const SizeValues& sizes,
                                     const SpecializeOptions& given) {
    ASSIGN_OR_RETURN(const Graph graph, AtSizes(graph_, sizes));
    CompileOptions options = options_;
    options.cancelled = given.cancelled;
    ASSIGN_OR_RETURN(
        Executable executable,
        CompileLike(target_, graph, options, {unfolded_, Near(sizes)}));
    if (!executable.program_->follows_precedent) Add(executable.program_);
    return executable;
  }

 private:
  // The example comes first, since it was tuned, and then the nearest.
  Programs Near(const SizeValues& sizes) const {
    const auto distance = [&](const auto& program) {
      return Distance(sizes, *program);
    };
    const std::scoped_lock lock(mutex_);
    Programs near = programs_;
    std::ranges::stable_sort(near.begin() + 1, near.end(), {}, distance);
    std::erase_if(near, [&](const auto& program) {
      return distance(program) > kFarthestPrecedent;
    });
    return near;
  }

  void Add(std::shared_ptr<const Program> program) {
    std::shared_ptr<const Program> dropped;  // It may wait for the device.
    const std::scoped_lock lock(mutex_);
    programs_.push_back(std::move(program));
    if (programs_.size() <= kKeptPrecedents) return;
    dropped = programs_[1];
    programs_.erase(programs_.begin() + 1);
  }

  const Target& target_;
  CompileOptions options_;
  Graph graph_;
  std::set<int> unfolded_;
  mutable std::mutex mutex_;
  Programs programs_;
};

Specializer::Specializer(std::shared_ptr<Precedents> precedents,
                         Executable example)
    : precedents_(std::move(precedents)),
      example_(std::move(example)),
      by_sizes_(kKeptSizes),
      by_folding_(kKeptFoldings) {
  example_.specializer_ = nullptr;
}

Executable Specializer::Attach(const Target& target, Executable example,
                               const CompileOptions& options) {
  if (!example.graph().has_named_sizes()) return example;
  example.specializer_.reset(new Specializer(
      std::make_shared<Precedents>(target, example.program_, options),
      example));
  return example;
}

Executable Specializer::AttachToBound(Executable example) const {
  example.specializer_.reset(new Specializer(precedents_, example));
  return example;
}

absl::StatusOr<Executable> Specializer::At(const SizeValues& sizes,
                                           const SpecializeOptions& options) {
  const auto is_given = [&](const NamedSize& size) {
    const auto given = sizes.find(size.name);
    return given != sizes.end() && given->second == size.example;
  };
  const std::vector<NamedSize>& named = example_.graph().sizing().named;
  if (sizes.size() == named.size() && std::ranges::all_of(named, is_given))
    return example_;
  return by_sizes_.Get(ToString(sizes), [&]() -> absl::StatusOr<Executable> {
    ASSIGN_OR_RETURN(Executable specialized,
                     precedents_->Compile(sizes, options));
    if (specialized.bound_ != nullptr || example_.bound_ == nullptr)
      return specialized;
    return BindLikeExample(specialized, options.allocator);
  });
}

absl::StatusOr<Executable> Specializer::BindLikeExample(
    const Executable& specialized, const Allocator& allocator) {
  const std::string key = FoldingKey(*specialized.program_);
  if (key == FoldingKey(*example_.program_))
    return specialized.BoundAs(example_, /*shares_folded=*/true, allocator);
  ASSIGN_OR_RETURN(Executable folded, by_folding_.Get(key, [&] {
    return specialized.BoundAs(example_, /*shares_folded=*/false, allocator);
  }));
  if (folded.program_ == specialized.program_) return folded;
  return specialized.BoundAs(folded, /*shares_folded=*/true, allocator);
}

}  // namespace sednn

#include "dnn/compiler/replayer.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "dnn/compiler/program/addresses.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn {
namespace {

constexpr int kLongestPart = 64;     // In launches.
constexpr int kMostRecordings = 64;  // Of a part.
constexpr size_t kMostRemembered = size_t{4} * kMostRecordings;
// A recording that so many runs have not used may make room. It has long ended
// then, so dropping it does not wait for the device.
constexpr int64_t kStaleRuns = 4096;

// A recording costs about as much as 3 runs and 13 launches.
int RunsBeforeRecording(int launches) { return 3 + 13 / launches; }

}  // namespace

class Replayer::Part {
 public:
  Part(const Program& program, int first, int count)
      : program_(&program), first_(first) {
    std::set<int> ports;
    for (int i = first; i < first + count; ++i) {
      std::vector<int>& after = after_.emplace_back();
      for (const int earlier : program.after[i]) {
        if (earlier >= first) after.push_back(earlier - first);
      }
      for (const Instruction& instruction :
           absl::MakeSpan(program.instructions)
               .subspan(program.run[i].first, program.run[i].count)) {
        for (const Location& operand : instruction.operands) {
          if (operand.space == Location::kPort) ports.insert(operand.port);
        }
      }
    }
    ports_.assign(ports.begin(), ports.end());
  }

  absl::Status Run(const Addresses& addresses, Stream& stream) {
    Key key = KeyOf(addresses);
    if (entries_.size() >= kMostRemembered && !entries_.contains(key)) {
      absl::erase_if(entries_, [](const auto& pair) {
        return pair.second.commands == nullptr;
      });
    }
    Entry& entry = entries_[key];
    entry.last_run = ++runs_;
    if (entry.commands != nullptr) return entry.commands->Submit(stream);
    if (++entry.runs % RunsBeforeRecording(std::ssize(after_)) == 0 &&
        is_recordable_ && HasRoom())
      repeats_.emplace_back(std::move(key), WorkFor(addresses));
    return addresses.EnqueueLaunches(*program_, first_, after_, stream);
  }

  bool has_repeats() const { return !repeats_.empty(); }
  int recordings() const { return recordings_; }

  void RecordRepeats() {
    for (auto& [key, work] : std::exchange(repeats_, {})) {
      if (!entries_.contains(key) || entries_[key].commands || !HasRoom())
        continue;
      auto commands = RecordAlone(*program_->executor, std::move(work));
      // What cannot be recorded goes on running directly.
      is_recordable_ = commands.ok();
      if (!is_recordable_) return;
      if (recordings_ == kMostRecordings) {
        entries_.erase(FindStale());
        --recordings_;
      }
      entries_[key].commands = *std::move(commands);
      ++recordings_;
    }
  }

 private:
  // All that the launches depend on.
  using Key = absl::InlinedVector<uint64_t, 32>;

  struct Entry {
    int64_t runs = 0;
    int64_t last_run = 0;
    std::unique_ptr<CommandBuffer> commands;
  };
  using Entries = absl::flat_hash_map<Key, Entry>;

  Key KeyOf(const Addresses& addresses) const {
    Key key = {reinterpret_cast<uintptr_t>(addresses.workspace)};
    for (const int port : ports_) {
      void* const address = addresses.ports[port];
      if (program_->ports[port].role == Role::kScalar) {
        std::memcpy(&key.emplace_back(), address, program_->port_bytes[port]);
      } else {
        key.push_back(reinterpret_cast<uintptr_t>(address));
      }
    }
    return key;
  }

  StreamWork WorkFor(Addresses addresses) const {
    const auto scalars = addresses.CopyScalars(*program_);
    return [this, scalars, addresses = std::move(addresses)](Stream& stream) {
      return addresses.EnqueueLaunches(*program_, first_, after_, stream);
    };
  }

  Entries::iterator FindStale() {
    return std::ranges::find_if(entries_, [&](const auto& pair) {
      return pair.second.commands && pair.second.last_run + kStaleRuns < runs_;
    });
  }

  bool HasRoom() {
    return recordings_ < kMostRecordings || FindStale() != entries_.end();
  }

  const Program* program_;
  int first_;
  std::vector<std::vector<int>> after_;
  std::vector<int> ports_;  // Those that its launches use.
  int64_t runs_ = 0;
  int recordings_ = 0;
  bool is_recordable_ = true;
  Entries entries_;
  std::vector<std::pair<Key, StreamWork>> repeats_;
};

Replayer::Replayer(Executable executable) : executable_(std::move(executable)) {
  const Program& program = *executable_.program_;
  const int launches = static_cast<int>(program.run.size());
  const int count = CeilDiv(launches, kLongestPart);
  for (int i = 0; i < count; ++i) {
    const int first = i * launches / count;
    parts_.emplace_back(program, first, (i + 1) * launches / count - first);
  }
}

Replayer::~Replayer() = default;

absl::Status Replayer::Run(Stream& stream, Executable::Operands operands,
                           DeviceAddressBase workspace) {
  if (stream.IsCapturing() || !stream.HasWholeDevice())
    return executable_.Run(stream, operands, workspace);
  ASSIGN_OR_RETURN(const Addresses addresses,
                   executable_.Resolve(stream.parent(), operands, workspace));
  const std::scoped_lock lock(mutex_);
  absl::Status status;
  for (Part& part : parts_) {
    if (status.ok()) status = part.Run(addresses, stream);
    if (part.has_repeats()) has_repeats_ = true;
  }
  status.Update(stream.KeepAlive(executable_.bound_));
  return status.ok() ? status : stream.parent()->BlameMemory(status);
}

void Replayer::RecordRepeats() {
  if (!has_repeats_.exchange(false)) return;
  const std::scoped_lock lock(mutex_);
  for (Part& part : parts_) part.RecordRepeats();
}

int Replayer::recordings() const {
  const std::scoped_lock lock(mutex_);
  int count = 0;
  for (const Part& part : parts_) count += part.recordings();
  return count;
}

}  // namespace sednn

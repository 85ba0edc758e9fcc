#include <atomic>
#include <chrono>
#include <thread>

#include "dnn/graph/strides.h"
#include "dnn/host/kernels.h"
#include "dnn/ops/norm/group_mail.h"

namespace sednn::host {
namespace {

struct Mail {
  static uint64_t Read(const uint64_t* word) {
    return std::atomic_ref(*const_cast<uint64_t*>(word)).load();
  }
  static void Write(uint64_t* word, uint64_t bits) {
    std::atomic_ref(*word).store(bits);
  }
  static void Yield() { std::this_thread::yield(); }
  static int64_t Now() {
    return std::chrono::steady_clock::now().time_since_epoch() /
           std::chrono::nanoseconds(1);
  }
};

}  // namespace

void Run(const GroupSumOp&, const Call& call) {
  GroupState state;
  std::vector<double> numbers(call.in[0].type.elements());
  const TensorView dense[] = {
      {call.in[0].type, RowMajorStrides(call.in[0].type.dims), numbers.data()},
      {call.in[1].type, {1}, &state}};
  for (int i = 0; i < 2; ++i) CopyElements(call.in[i], dense[i], nullptr);

  GroupRound<Mail> round(&state, &state);
  round.Count();
  for (int64_t i = 0; i < std::ssize(numbers); ++i) round.Send(i, numbers[i]);
  for (int64_t i = 0; i < std::ssize(numbers); ++i)
    numbers[i] = round.Receive(i, numbers[i]);

  for (int i = 0; i < 2; ++i) {
    if (call.out[i].data != nullptr)
      CopyElements(dense[i], call.out[i], nullptr);
  }
}

}  // namespace sednn::host

// The launches of `sednn.frontend`, whose arrays must be as it declared them.
#pragma once

#include "python/native/call.h"

namespace sednn::python {

// Its methods raise.
class Repeats {
 public:
  Repeats(ExecutableHandle handle, std::vector<Declaration> declared);

  const ExecutableHandle& handle() const { return handle_; }

  void Run(nb::handle operands, nb::handle workspace,
           std::optional<uintptr_t> stream) const;
  // It neither records nor replays.
  void RunOnce(nb::handle operands, nb::handle workspace,
               std::optional<uintptr_t> stream) const;
  // The checked operands, without a workspace.
  Call Check(nb::handle operands, std::optional<uintptr_t> stream) const;

 private:
  ExecutableHandle handle_;
  std::vector<Declaration> declared_;
};

}  // namespace sednn::python

#pragma once

#include "stream_executor/command_buffer.h"

namespace sednn::host {

// The order of creation satisfies all dependencies, so it is the order of
// execution.
class HostCommandBuffer final : public CommandBuffer {
 public:
  using CommandBuffer::CommandBuffer;

 private:
  absl::Status Instantiate(const Commands&) override {
    return absl::OkStatus();
  }
  absl::Status Launch(Stream& stream, const Commands& commands) override;
};

}  // namespace sednn::host

// XLA's descriptors of recurrent networks, which `DnnSupport` creates.
#pragma once

#include <cstdint>
#include <vector>

#include "dnn/algorithm.h"
#include "dnn/descriptors.h"
#include "dnn/ops/sequence/rnn.h"
#include "stream_executor/device_address.h"

namespace sednn::dnn {

enum class RnnMode : uint8_t {
  kRnnRelu = 0,
  kRnnTanh = 1,
  kRnnLstm = 2,
  kRnnGru = 3
};
enum class RnnInputMode : uint8_t {
  kRnnLinearSkip = 0,  // The usual one, in spite of its name.
  kRnnSkipInput = 1,
};
enum class RnnDirectionMode : uint8_t {
  kRnnUnidirectional = 0,
  kRnnBidirectional = 1
};

class RnnDescriptor {
 public:
  struct ParamsRegion {
    int64_t offset;  // Bytes, as the size.
    int64_t size;
  };
  using ParamsRegions = std::vector<ParamsRegion>;

  int64_t ParamsSizeInBytes() const { return layout_.size * element_bytes_; }
  // By layer and direction: each gate's W, each gate's R, then any projection.
  ParamsRegions ParamsWeightRegions() const;
  ParamsRegions ParamsBiasRegions() const;

 private:
  friend class DnnSupport;
  friend class RnnTranslator;

  // `count` regions of `size` elements, one after the other.
  void AddRegions(int64_t start, int64_t count, int64_t size,
                  ParamsRegions& regions) const;

  RnnAttributes attributes_;
  RnnLayout layout_;
  int64_t input_size_ = 0;
  DataType type_ = DataType::kFloat;
  int64_t element_bytes_ = 0;
  EngineOptions options_;
  AlgorithmDesc algorithm_;
  bool padded_ = false;
  DeviceAddressBase dropout_state_;
};

struct RnnSequenceTensorDescriptor {
  int max_seq_length;
  int batch_size;
  int data_size;
  DataType data_type;
  bool time_major = true;  // [T, N, size], or else [N, T, size].
  bool has_short_sequences = false;
  Dims lengths;  // If they were given.
};

// Dense [layers, batch, size]; for CTC, [steps, batch, classes].
struct RnnStateTensorDescriptor {
  int num_layers;
  int batch_size;
  int data_size;
  DataType data_type;
};

}  // namespace sednn::dnn

// The kernels before and after cuDNN's CTC loss. Each takes a `GuardedCtc`.
#pragma once

namespace sednn::gpu::cudnn {

struct GuardedCtc {
  static constexpr int kThreads = 256;

  int steps;
  int batch;
  int classes;
  int longest;
  const float* logits;
  const int* labels;
  const int* input_lengths;
  const int* label_lengths;
  float* loss;
  float* grad;

  // What cuDNN is told: two lengths for each sample, and all labels end to end.
  int* safe_input_lengths;
  int* safe_label_lengths;
  int* packed_labels;
  // By sample: the steps with a gradient, or -1 if it is invalid.
  int* kept_steps;
};

// In one block. Packs the labels, and puts a harmless sample in the place of
// one that cuDNN cannot take.
const void* PrepareCtcKernel();

// With a block per step and sample. Fills those samples and all padding with 0,
// or an invalid sample with NaN, and computes the samples without labels, which
// cuDNN gets wrong.
const void* FinishCtcKernel();

}  // namespace sednn::gpu::cudnn

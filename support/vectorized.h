#pragma once

// Before a loop: no turn of it reads what another writes.
#ifdef __clang__
#define SEDNN_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define SEDNN_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace sednn {
namespace vectorized_internal {

template <typename Function>
[[gnu::target("avx512f,avx512dq,avx512vl"), gnu::flatten]] void WithAvx512(
    Function function) {
  function();
}

template <typename Function>
[[gnu::target("avx2"), gnu::flatten]] void WithAvx2(Function function) {
  function();
}

}  // namespace vectorized_internal

// Calls `function`, whose inline code is compiled for the widest vectors that
// this CPU has.
template <typename Function>
void Vectorized(const Function& function) {
  if (__builtin_cpu_supports("avx512vl")) {
    vectorized_internal::WithAvx512(function);
  } else if (__builtin_cpu_supports("avx2")) {
    vectorized_internal::WithAvx2(function);
  } else {
    function();
  }
}

}  // namespace sednn

// Addresses in shared memory, and wide accesses to global memory.
#pragma once

#include "cuda/device/types.cuh"

namespace sednn::gpu::device {

// The block's dynamic shared memory. It is aligned as the copy engine needs.
DEVICE char* DynamicShared() {
  extern __shared__ __align__(128) char dynamic_shared[];
  return dynamic_shared;
}

// Asynchronous instructions name shared memory by 32-bit addresses.
DEVICE u32 SharedAddress(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

DEVICE void* SharedPointer(u32 address) {
  return __cvta_shared_to_generic(address);
}

// The compiler must keep the result in a register, and can neither see through
// it nor compute it again.
DEVICE u32 Opaque(u32 x) {
  asm volatile("" : "+r"(x));
  return x;
}

// The compiler must load again whatever it has loaded before.
DEVICE void ForgetLoads() { asm volatile("" ::: "memory"); }

// Loads 16 bytes that no one reads again, and leaves the L1 cache to others.
DEVICE void LoadOnce(u32 (&x)[4], const void* from) {
  asm volatile(
      "ld.global.nc.L1::no_allocate.L2::256B.v4.b32 {%0,%1,%2,%3}, [%4];"
      : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
      : "l"(from));
}

// In a loop, the compiler may split the store of a plain struct.
DEVICE void StoreGlobal(u32* to, u32 a, u32 b) {
  asm volatile("st.global.v2.b32 [%0], {%1,%2};" ::"l"(to), "r"(a), "r"(b));
}

DEVICE void StoreGlobal(u32* to, u32 a, u32 b, u32 c, u32 d) {
  asm volatile("st.global.v4.b32 [%0], {%1,%2,%3,%4};" ::"l"(to), "r"(a),
               "r"(b), "r"(c), "r"(d));
}

// These keep their place among barriers, but not among other accesses.
DEVICE void LoadShared(f32 (&x)[2], u32 from) {
  asm volatile("ld.shared.v2.f32 {%0,%1}, [%2];"
               : "=f"(x[0]), "=f"(x[1])
               : "r"(from));
}

DEVICE void StoreShared4(u32 to, const f32* x) {
  asm volatile("st.shared.v4.f32 [%0], {%1,%2,%3,%4};" ::"r"(to), "f"(x[0]),
               "f"(x[1]), "f"(x[2]), "f"(x[3]));
}

// Four atomic additions. It needs sm_90.
DEVICE void AddGlobal4(f32* to, const f32* x) {
  asm volatile("red.global.add.v4.f32 [%0], {%1,%2,%3,%4};" ::"l"(to),
               "f"(x[0]), "f"(x[1]), "f"(x[2]), "f"(x[3]));
}

}  // namespace sednn::gpu::device

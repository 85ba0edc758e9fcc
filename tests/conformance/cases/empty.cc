#include "tests/conformance/cases/cases.h"

namespace sednn {

void AddEmpty(Cases& c) {
  c.Add("empty_sum", {"f32"}, "fusion",
        "input a: $T[3,0]; input b: $T[0,4]; output y = matmul(a, b)");
  c.Add("empty_max", {"f32"}, "fusion",
        "input x: $T[3,0]; output y = reduce_max(x, axes=[1])");
  c.Add("empty_batch", {"f16"}, "",
        "input q: $T[0,2,16,64]; o, lse = attention(q, q, q); output o; output "
        "lse");
  c.Add("empty_keys", {"f16"}, "",
        "input q: $T[1,2,3,8]; input k: $T[1,2,0,8]; o, lse = attention(q, k, "
        "k); "
        "output o; output lse");
  c.Add("empty_parts", {"f32"}, "",
        "input a: $T[0,2]; input b: $T[3,2]; input i: i32[2]; "
        "output y = concatenate(a, b, pad(a, after=[1,0], value=5), gather(a, "
        "i), axis=0)");
}

}  // namespace sednn

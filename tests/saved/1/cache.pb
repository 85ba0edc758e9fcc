Åéa device|real|deterministic=false|tf32=true|strict=false,false|workspace=-1|engines=planted|lists=0,2|64cdc64d6c26e1dfc584607fb197435c/16,16/0"

planted B≠iﬁqä@*K
planted@eng2{}: barred as wrong: the relative error is 0.17, above 1e-052neg" 99aa06d3014798d86001c324468d497f
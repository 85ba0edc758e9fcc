"""The attention nodes."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sednn import _native
from sednn._native import Tensor
from sednn.frontend.errors import UsageError
from sednn.frontend.recorder import NOT_SET, DataTypeLike, Recorder, Results

# Takes a graph and the scores, adds nodes to that graph, and returns the new scores.
ScoreMod = Callable[[Any, Tensor], Tensor]
# A probability, a seed and an offset; or a mask, a scale, and for a backward its inverse.
Dropout = Sequence[float | Tensor]

_TOP_LEFT = _native.diagonal_alignment.TOP_LEFT
_AUTO = _native.attention_implementation.AUTO


class AttentionNodes(Recorder):
    def sdpa(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        is_inference: bool | None = None,
        attn_scale: float | Tensor | None = None,
        bias: Tensor | None = None,
        block_mask: Tensor | None = None,
        use_alibi_mask: bool = False,
        use_padding_mask: bool = False,
        seq_len_q: Tensor | None = None,
        seq_len_kv: Tensor | None = None,
        use_causal_mask: bool = False,
        use_causal_mask_bottom_right: bool = False,
        sliding_window_length: int | None = None,
        diagonal_alignment: _native.diagonal_alignment = _TOP_LEFT,
        diagonal_band_left_bound: int | None = None,
        diagonal_band_right_bound: int | None = None,
        dropout: Dropout | None = None,
        rng_dump: Tensor | None = None,
        paged_attention_k_table: Tensor | None = None,
        paged_attention_v_table: Tensor | None = None,
        paged_attention_max_seq_len_kv: int | None = None,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
        score_mod: ScoreMod | None = None,
        generate_stats: bool | None = None,
        implementation: _native.attention_implementation = _AUTO,
        score_max: Tensor | None = None,
        score_sum_exp: Tensor | None = None,
        sink_token: Tensor | None = None,
        unfuse_fma: bool = False,
    ) -> Results:
        """Gives o and stats. `attn_scale` is 1 unless it is given."""
        return self._attention("sdpa", locals())

    def sdpa_backward(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        o: Tensor,
        dO: Tensor,
        stats: Tensor,
        attn_scale: float | Tensor | None = None,
        bias: Tensor | None = None,
        dBias: Tensor | None = None,
        use_alibi_mask: bool = False,
        use_padding_mask: bool = False,
        seq_len_q: Tensor | None = None,
        seq_len_kv: Tensor | None = None,
        max_total_seq_len_q: int | None = None,
        max_total_seq_len_kv: int | None = None,
        use_causal_mask: bool = False,
        use_causal_mask_bottom_right: bool = False,
        sliding_window_length: int | None = None,
        diagonal_alignment: _native.diagonal_alignment = _TOP_LEFT,
        diagonal_band_left_bound: int | None = None,
        diagonal_band_right_bound: int | None = None,
        dropout: Dropout | None = None,
        rng_dump: Tensor | None = None,
        use_deterministic_algorithm: bool = False,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
        score_mod: ScoreMod | None = None,
        score_mod_bprop: ScoreMod | None = None,
        sink_token: Tensor | None = None,
        dSink_token: Tensor | None = None,
    ) -> Results:
        """Gives dq, dk and dv. Without `score_mod_bprop`, `score_mod` is differentiated."""
        return self._attention("sdpa_backward", locals())

    def sdpa_fp8(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        descale_q: Tensor,
        descale_k: Tensor,
        descale_v: Tensor,
        descale_s: Tensor,
        scale_s: Tensor,
        scale_o: Tensor,
        is_inference: bool | None = None,
        attn_scale: float | Tensor | None = None,
        bias: Tensor | None = None,
        use_alibi_mask: bool = False,
        use_padding_mask: bool = False,
        seq_len_q: Tensor | None = None,
        seq_len_kv: Tensor | None = None,
        use_causal_mask: bool = False,
        use_causal_mask_bottom_right: bool = False,
        sliding_window: int | None = None,
        diagonal_alignment: _native.diagonal_alignment = _TOP_LEFT,
        left_bound: int | None = None,
        right_bound: int | None = None,
        dropout: Dropout | None = None,
        rng_dump: Tensor | None = None,
        paged_attention_k_table: Tensor | None = None,
        paged_attention_v_table: Tensor | None = None,
        paged_attention_max_seq_len_kv: int | None = None,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
        fn: ScoreMod | None = None,
        generate_stats: bool | None = None,
        score_max: Tensor | None = None,
        score_sum_exp: Tensor | None = None,
        sink_token: Tensor | None = None,
    ) -> Results:
        """Gives o, stats, amax_s and amax_o. `fn` modifies the scores."""
        return self._attention("sdpa_fp8", locals())

    def sdpa_fp8_backward(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        o: Tensor,
        dO: Tensor,
        stats: Tensor,
        descale_q: Tensor,
        descale_k: Tensor,
        descale_v: Tensor,
        descale_o: Tensor,
        descale_dO: Tensor,
        descale_s: Tensor,
        descale_dP: Tensor,
        scale_s: Tensor,
        scale_dQ: Tensor,
        scale_dK: Tensor,
        scale_dV: Tensor,
        scale_dP: Tensor,
        attn_scale: float | Tensor | None = None,
        use_padding_mask: bool = False,
        seq_len_q: Tensor | None = None,
        seq_len_kv: Tensor | None = None,
        use_causal_mask: bool = False,
        use_causal_mask_bottom_right: bool = False,
        diagonal_alignment: _native.diagonal_alignment = _TOP_LEFT,
        left_bound: int | None = None,
        right_bound: int | None = None,
        use_deterministic_algorithm: bool = False,
        dropout: Dropout | None = None,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
        sink_token: Tensor | None = None,
        dSink_token: Tensor | None = None,
    ) -> Results:
        """Gives dq, dk, dv, their amaxes, and amax_dp."""
        return self._attention("sdpa_fp8_backward", locals())

    def sdpa_mxfp8(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        descale_q: Tensor,
        descale_k: Tensor,
        descale_v: Tensor,
        attn_scale: float | Tensor | None = None,
        use_causal_mask: bool = False,
        use_causal_mask_bottom_right: bool = False,
        diagonal_alignment: _native.diagonal_alignment = _TOP_LEFT,
        diagonal_band_left_bound: int | None = None,
        diagonal_band_right_bound: int | None = None,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
        generate_stats: bool | None = None,
        sink_token: Tensor | None = None,
        unfuse_fma: bool = False,
    ) -> Results:
        """Gives o, stats and amax_o. Blocks of 32 lie along v's keys, else along heads."""
        return self._attention("sdpa_mxfp8", locals())

    def sdpa_mxfp8_backward(
        self,
        q: Tensor,
        q_T: Tensor,
        k: Tensor,
        k_T: Tensor,
        v: Tensor,
        o_f16: Tensor,
        dO_f16: Tensor,
        dO: Tensor,
        dO_T: Tensor,
        stats: Tensor,
        descale_q: Tensor,
        descale_q_T: Tensor,
        descale_k: Tensor,
        descale_k_T: Tensor,
        descale_v: Tensor,
        descale_dO: Tensor,
        descale_dO_T: Tensor,
        attn_scale: float | Tensor | None = None,
        use_padding_mask: bool = False,
        seq_len_q: Tensor | None = None,
        seq_len_kv: Tensor | None = None,
        use_causal_mask: bool = False,
        use_causal_mask_bottom_right: bool = False,
        diagonal_alignment: _native.diagonal_alignment = _TOP_LEFT,
        left_bound: int | None = None,
        right_bound: int | None = None,
        use_deterministic_algorithm: bool = False,
        dropout: Dropout | None = None,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
        sink_token: Tensor | None = None,
        dSink_token: Tensor | None = None,
    ) -> Results:
        """Gives dq, dk, dv and their amaxes, from q, k, v, `o_f16` and `dO_f16`."""
        return self._attention("sdpa_mxfp8_backward", locals())

    scaled_dot_product_flash_attention = sdpa
    scaled_dot_product_flash_attention_backward = sdpa_backward

    def _attention(self, kind: str, arguments: Mapping[str, Any]) -> Results:
        match arguments.get("dropout"):
            case None:
                parts = {}
            case [numbers.Real() as p, seed, offset]:
                parts = {"dropout_probability": p, "seed": seed, "offset": offset}
            case [Tensor() as mask, scale] | [Tensor() as mask, scale, _]:
                parts = {"dropout_mask": mask, "dropout_scale": scale}
            case _:
                raise UsageError(
                    "dropout must be (probability, seed, offset) or (mask, scale)"
                )
        return self._add(kind, arguments, dropout=None, **parts)

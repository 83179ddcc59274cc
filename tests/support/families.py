"""Tiny models of the transformers families, each with its inputs."""

import torch
import transformers as hf

TINY = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
DECODER = {**TINY, "num_key_value_heads": 2, "vocab_size": 120, "pad_token_id": 0}
SEQUENCE = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48}
SEQUENCE |= {"encoder_attention_heads": 4, "decoder_attention_heads": 4, "vocab_size": 120, "pad_token_id": 0}
T5 = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4, "vocab_size": 120}


def ids(tokens=12, batch=2):
    return torch.arange(batch * tokens).reshape(batch, tokens) % 90 + 5


def text():
    return {"input_ids": ids(), "attention_mask": (torch.arange(12) < torch.tensor([[12], [9]])).long()}


def translation():
    return {**text(), "decoder_input_ids": ids(5)}


def picture():
    return {"pixel_values": torch.randn(1, 3, 32, 32)}


FAMILIES = {
    "bert": lambda: (hf.BertForMaskedLM(hf.BertConfig(vocab_size=120, **TINY)), text()),
    "deberta": lambda: (
        hf.DebertaV2Model(hf.DebertaV2Config(vocab_size=120, relative_attention=True, pos_att_type=["c2p"], **TINY)),
        text(),
    ),
    "modernbert": lambda: (hf.ModernBertModel(hf.ModernBertConfig(vocab_size=120, pad_token_id=0, **TINY)), text()),
    "gpt_neox": lambda: (hf.GPTNeoXForCausalLM(hf.GPTNeoXConfig(vocab_size=120, **TINY)), text()),
    "bloom": lambda: (hf.BloomForCausalLM(hf.BloomConfig(vocab_size=120, hidden_size=32, n_head=4)), text()),
    "gemma2": lambda: (hf.Gemma2ForCausalLM(hf.Gemma2Config(head_dim=8, sliding_window=4, **DECODER)), text()),
    "t5": lambda: (hf.T5ForConditionalGeneration(hf.T5Config(**T5)), translation()),
    "bart": lambda: (hf.BartForConditionalGeneration(hf.BartConfig(**SEQUENCE)), translation()),
    "qwen3_moe": lambda: (
        hf.Qwen3MoeForCausalLM(
            hf.Qwen3MoeConfig(num_experts=4, num_experts_per_tok=2, moe_intermediate_size=16, **DECODER)
        ),
        text(),
    ),
    "mamba": lambda: (
        hf.MambaForCausalLM(hf.MambaConfig(vocab_size=120, hidden_size=32, state_size=4, num_hidden_layers=2)),
        {"input_ids": ids()},
    ),
    "mamba2": lambda: (
        hf.Mamba2ForCausalLM(
            hf.Mamba2Config(
                vocab_size=120,
                hidden_size=32,
                state_size=4,
                num_hidden_layers=1,
                num_heads=4,
                head_dim=16,
                n_groups=1,
                chunk_size=8,
            )
        ),
        {"input_ids": ids()},
    ),
    "whisper": lambda: (
        hf.WhisperForConditionalGeneration(hf.WhisperConfig(num_mel_bins=8, max_source_positions=20, **SEQUENCE)),
        {"input_features": torch.randn(2, 8, 40), "decoder_input_ids": ids(5)},
    ),
    "wav2vec2": lambda: (
        hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(conv_dim=[8] * 7, num_conv_pos_embedding_groups=4, **TINY)),
        {"input_values": torch.randn(1, 4000), "attention_mask": torch.ones(1, 4000, dtype=torch.long)},
    ),
    "dinov2": lambda: (hf.Dinov2Model(hf.Dinov2Config(image_size=16, patch_size=8, **TINY)), picture()),
}

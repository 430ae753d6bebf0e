"""Small random models whose layers transformers 5 renames or fuses as it loads them."""

import transformers as tf
from small_models import SIZES, with_vision

TOWER = {
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "image_size": 16,
    "patch_size": 8,
}
DECODER = {"num_hidden_layers": 2, **SIZES}
EXPERTS = {"num_experts_per_tok": 2, **DECODER}


def llava():
    config = tf.LlavaConfig(
        text_config=tf.LlamaConfig(**DECODER), vision_config=tf.CLIPVisionConfig(**TOWER)
    )
    return tf.LlavaForConditionalGeneration(config)


def qwen_vl():
    rope = {"rope_type": "default", "mrope_section": [2, 3, 3]}
    tower = {"depth": 2, "hidden_size": 16, "intermediate_size": 24, "num_heads": 2}
    config = tf.Qwen2_5_VLConfig(
        text_config={"rope_parameters": rope, **DECODER},
        vision_config={"out_hidden_size": 32, "patch_size": 4, **tower},
    )
    return tf.Qwen2_5_VLForConditionalGeneration(config)


def neox():
    return tf.GPTNeoXForCausalLM(tf.GPTNeoXConfig(**DECODER))


def vit():
    return tf.ViTForImageClassification(tf.ViTConfig(**TOWER))


def beit():
    config = tf.BeitConfig(use_relative_position_bias=True, **TOWER)
    return tf.BeitForImageClassification(config)


def dinov2():
    return tf.Dinov2ForImageClassification(tf.Dinov2Config(**TOWER))


def swin():
    sizes = {"image_size": 16, "patch_size": 2, "embed_dim": 8, "window_size": 2}
    return tf.SwinForImageClassification(tf.SwinConfig(depths=[1, 1], num_heads=[1, 2], **sizes))


def mixtral():
    return tf.MixtralForCausalLM(tf.MixtralConfig(num_local_experts=4, **EXPERTS))


def qwen_moe():
    sizes = {"moe_intermediate_size": 36, "shared_expert_intermediate_size": 36, "num_experts": 4}
    return tf.Qwen2MoeForCausalLM(tf.Qwen2MoeConfig(**sizes, **EXPERTS))


def deepseek():
    sizes = {"moe_intermediate_size": 36, "n_routed_experts": 4, "n_group": 1, "topk_group": 1}
    ranks = {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 16, "qk_nope_head_dim": 8}
    config = EXPERTS | {"num_key_value_heads": 2, "first_k_dense_replace": 1, "v_head_dim": 8}
    return tf.DeepseekV3ForCausalLM(tf.DeepseekV3Config(**sizes, **ranks, **config))


RENAMED = (with_vision, llava, qwen_vl, neox, vit, beit, dinov2, swin)
FUSED = (mixtral, qwen_moe, deepseek)

"""Small random models that transformers writes: a base and three changed copies of each kind."""

import copy
import re
from pathlib import Path

import tokenizers
import torch
import transformers as tf
from safetensors.torch import load_file, save_file

WORDS = ["<unk>", "<s>", "</s>", *(f"w{at}" for at in range(61))]
SIZES = {
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "vocab_size": len(WORDS),
    "bos_token_id": 1,
    "eos_token_id": 2,
}


def llama(layers=4):
    return tf.LlamaForCausalLM(tf.LlamaConfig(num_hidden_layers=layers, **SIZES))


def tied():
    config = tf.MistralConfig(num_hidden_layers=4, tie_word_embeddings=True, **SIZES)
    return tf.MistralForCausalLM(config)


def gpt2():
    sizes = {"n_embd": 32, "n_head": 2, "n_positions": 32, "bos_token_id": 1, "eos_token_id": 2}
    return tf.GPT2LMHeadModel(tf.GPT2Config(n_layer=4, vocab_size=len(WORDS), **sizes))


def with_vision():
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
    # The published towers have no head, and mergekit would leave one out.
    sizes["vision_use_head"] = False
    config = tf.Gemma3Config(
        text_config={"num_hidden_layers": 4, **SIZES},
        vision_config={"num_hidden_layers": 3, "image_size": 16, "patch_size": 8, **sizes},
        mm_tokens_per_image=4,
    )
    return tf.Gemma3ForConditionalGeneration(config)


def tokenizer(added=()):
    merges = tokenizers.models.BPE(
        {word: at for at, word in enumerate(WORDS)}, [], unk_token="<unk>"
    )
    made = tf.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(merges), bos_token="<s>", eos_token="</s>"
    )
    made.add_tokens(list(added))
    return made


def changed(base, seed, added=()):
    """The changes have a share in common, and leave some values as they are."""
    model = copy.deepcopy(base)
    own, common = torch.Generator().manual_seed(seed), torch.Generator().manual_seed(0)
    if added:
        model.resize_token_embeddings(len(WORDS) + len(added), mean_resizing=False)
    with torch.no_grad():
        for values in model.parameters():
            change = sum(torch.randn(values.shape, generator=it) for it in (own, common))
            values += 0.004 * change * (torch.rand(values.shape, generator=own) < 0.9)
    return model


def save(model, folder, added=()):
    model.save_pretrained(folder)
    # mergekit knows a vision tower only by the names that the published models have.
    weights = folder / "model.safetensors"
    tensors = {
        re.sub(r"^vision_tower\.(?!vision_model)", "vision_tower.vision_model.", name): values
        for name, values in load_file(weights).items()
    }
    save_file(tensors, weights, {"format": "pt"})
    tokenizer(added).save_pretrained(folder)


def write_family(make, folder: Path, added=((), (), ())):
    torch.manual_seed(0)
    base = changed(make(), 9)
    save(base, folder / "base")
    for seed, (name, tokens) in enumerate(zip("abc", added, strict=True), 1):
        save(changed(base, seed, tokens), folder / name, tokens)

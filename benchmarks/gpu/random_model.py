"""A Llama with random weights. A pass costs the same whatever the weights are."""

import torch
import transformers
from transformers.convert_slow_tokenizer import TikTokenConverter

SHAPES = {
    "llama-1b": {
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "tie_word_embeddings": True,
    },
    "llama-8b": {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32},
}
START, END = "<|im_start|>", "<|im_end|>"
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def save_random_model(shape: str, ranks: str, folder: str) -> None:
    """`ranks` is Llama 3's tokenizer.model, which 256 special tokens bring to its real width."""
    backend = TikTokenConverter(vocab_file=ranks).converted()
    backend.add_special_tokens([START, END, *(f"<|spare_{n}|>" for n in range(254))])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token=END, chat_template=TEMPLATE
    )
    tokenizer.save_pretrained(folder)
    config = transformers.LlamaConfig(
        **SHAPES[shape],
        num_attention_heads=32,
        num_key_value_heads=8,
        vocab_size=len(tokenizer),
        max_position_embeddings=32768,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
